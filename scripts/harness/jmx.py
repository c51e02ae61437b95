"""What Apache Kafka's nodes have counted, as CountersAgent.java serves it."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

from scripts.harness.bench import DEADLINE_S

PRODUCE = "kafka.network:type=RequestMetrics,request=Produce"


def read(address: str, pattern: str, attribute: str = "Count") -> float:
    """The sum over one node's beans that match."""
    with closing(HTTPConnection(address, timeout=DEADLINE_S)) as link:
        link.request("GET", f"/{attribute}?{quote(pattern)}")
        answer = link.getresponse()
        text = answer.read().decode()
    if answer.status != 200:
        raise RuntimeError(f"{attribute} of {pattern} could not be read: {text}")
    return float(text)


def produce_requests(addresses: list[str]) -> float:
    return sum(read(address, f"{PRODUCE},name=RequestsPerSec,*") for address in addresses)


def produce_bytes(addresses: list[str]) -> float:
    sizes = f"{PRODUCE},name=RequestBytes"
    return sum(read(address, sizes) * read(address, sizes, "Mean") for address in addresses)


def produce_errors(addresses: list[str], error: str) -> float:
    return sum(read(address, f"{PRODUCE},name=ErrorsPerSec,error={error}") for address in addresses)
