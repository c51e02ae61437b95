"""A real Prometheus scrapes a run and its nodes, and answers the Grafana dashboard's queries."""

import json
import subprocess
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from scripts.harness.bench import BINARY, ROOT, cluster, eventually, free_port, output_of, running

# Scripts for chronik-bench 0.1 rely on these names, whose units promtool's linter dislikes.
NAMES_OF_0_1 = {f"chronik_bench_latency_{name}_microseconds" for name in ["p50", "p90", "p99", "p999"]} | {
    f"chronik_bench_throughput_{unit}_per_sec" for unit in ["msg", "mb"]
}


def get(url):
    try:
        return build_opener(ProxyHandler({})).open(url, timeout=10).read().decode()
    except OSError:
        return ""


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    folder, run, prometheus = tmp_path_factory.mktemp("live"), f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    with cluster(folder / "cluster") as ready:
        nodes = [node["metrics"] for node in ready["nodes"]]
        job = {"job_name": "bench", "scrape_interval": "1s", "static_configs": [{"targets": [run, *nodes]}]}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        load = ["-b", ready["bootstrap_servers"], "-w", "0", "-d", "10m", "--rate-limit", "500"]
        places = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
        with (
            running(BINARY, *load, "--prometheus-port", run, "--json-output", folder / "result.json"),
            running("prometheus", *places, f"--web.listen-address={prometheus}", "--log.level=warn"),
        ):
            yield {"run": run, "node": nodes[0], "prometheus": prometheus}


def test_promtool_accepts_a_node(addresses):
    text = get(f"http://{addresses['node']}/metrics")
    assert "chronik_raft_term" in text
    output_of("promtool", "check", "metrics", stdin=text)


def test_promtool_accepts_a_run_but_for_the_units_in_the_names_of_0_1(addresses):
    url = f"http://{addresses['run']}/metrics"
    eventually("the first second", lambda: "recent_latency" in get(url))
    text = get(url)
    lint = subprocess.run(["promtool", "check", "metrics"], check=False, input=text, capture_output=True, text=True)
    assert {line.split()[0] for line in lint.stderr.splitlines()} == NAMES_OF_0_1
    assert all("unit" in line for line in lint.stderr.splitlines())


def test_every_query_of_the_dashboard_returns_data(addresses):
    panels = json.loads((ROOT / "dashboards/grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert queries
    for query in queries:
        url = f"http://{addresses['prometheus']}/api/v1/query?"
        url += urlencode({"query": query.replace("$__rate_interval", "10s")})
        eventually(query, lambda url=url: json.loads(get(url) or "{}").get("data", {}).get("result"))
