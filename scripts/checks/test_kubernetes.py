"""A real API server accepts the Job, and its pods' command lines give results that merge."""

import json
import re
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from bench import BINARY, DEADLINE_S, cluster, eventually, free_port, output_of, running

LABEL = 'a "b": $(JOB_COMPLETION_INDEX) $$ #é\\'


@pytest.fixture
def submit(tmp_path):
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    key, tokens = tmp_path / "account.key", tmp_path / "tokens.csv"
    output_of("openssl", "genrsa", "-out", key, "2048")
    tokens.write_text("token,admin,admin,system:masters\n")
    etcd = f"etcd --log-level error --data-dir {tmp_path}/etcd --listen-client-urls {store} --advertise-client-urls {store}"
    etcd += f" --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
    server = (
        f"kube-apiserver --etcd-servers {store} --bind-address 127.0.0.1 --secure-port {port} --cert-dir {tmp_path}"
    )
    server += f" --service-account-key-file {key} --service-account-signing-key-file {key} --token-auth-file {tokens}"
    server += " --service-account-issuer local --advertise-address 127.0.0.1 --endpoint-reconciler-type none"

    def call(path, body=None):
        headers = {"Authorization": "Bearer token", "Content-Type": "application/yaml"}
        request = urllib.request.Request(f"https://127.0.0.1:{port}{path}", body, headers)
        trust = ssl.create_default_context(cafile=tmp_path / "apiserver.crt")
        with urllib.request.urlopen(request, timeout=30, context=trust) as answer:
            return json.load(answer)

    def is_ready():
        with suppress(OSError):
            return call("/api/v1/namespaces/default")

    with running(*etcd.split()), running(*server.split()):
        eventually("the API server", is_ready)
        yield lambda job: call("/apis/batch/v1/namespaces/default/jobs?fieldValidation=Strict", job.encode())


def test_the_job_is_accepted_and_its_pods_merge(submit, tmp_path):
    (tmp_path / "client.properties").write_text("linger.ms=2\nclient.id=pods\n")
    with cluster(tmp_path / "cluster", "--nodes", "1") as ready:
        start = (datetime.now(UTC) + timedelta(seconds=5)).isoformat()
        flags = (
            f"--shards 3 --image example.invalid/bench:1 -b {ready['bootstrap_servers']} -n 600 --rate-limit 300 -w 1"
        )
        more = ["--start-at", start, "--label", LABEL, "--client-config", tmp_path / "client.properties"]
        text = output_of(BINARY, "kubernetes", *flags.split(), *more)
        job = submit(text)["spec"]
        with pytest.raises(urllib.error.HTTPError):
            submit(text.replace("restartPolicy", "restartPolice").replace('name: "chronik-bench"', "name: other"))
        pod = job["template"]["spec"]
        assert (job["completionMode"], job["completions"]) == ("Indexed", 3)
        assert pod["volumes"][0]["secret"]["secretName"] == "chronik-bench"
        (container,) = pod["containers"]

        def expand(word, index):
            word = re.sub(
                r"\$\$|\$\(JOB_COMPLETION_INDEX\)", lambda found: "$" if found[0] == "$$" else str(index), word
            )
            return word.replace(container["volumeMounts"][0]["mountPath"], str(tmp_path))

        lines = [[BINARY, *(expand(word, index) for word in container["args"])] for index in range(3)]
        pods = [subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for line in lines]
        logs = "".join(pod.communicate(timeout=DEADLINE_S)[0] for pod in pods)
    merged = json.loads(output_of(BINARY, "merge", "-", "--json-output", "-", stdin=logs))
    assert (merged["total_messages"], merged["label"], merged["workload"]["linger_ms"]) == (600, LABEL, 2)
