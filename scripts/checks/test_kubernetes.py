"""A real API server accepts the Job, and its pods' command lines give results that merge."""

import json
import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from scripts.harness.bench import BINARY, DEADLINE_S, ROOT, cluster, eventually, free_port, output_of, running

INDEX = "batch.kubernetes.io/job-completion-index"
LABEL = 'a "b": $(JOB_COMPLETION_INDEX) $$ #é\\'


@pytest.fixture
def submit(tmp_path):
    """Also writes `kubeconfig`."""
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
        place = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(tmp_path / "apiserver.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": place}],
            "users": [{"name": "test", "user": {"token": "token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        yield lambda job: call("/apis/batch/v1/namespaces/default/jobs?fieldValidation=Strict", job.encode())


def logs_of(container, indexes, files):
    """Runs the pods' command lines as processes, with the Secret's files in `files`."""

    def expand(word, index):
        word = re.sub(r"\$\$|\$\(JOB_COMPLETION_INDEX\)", lambda found: "$" if found[0] == "$$" else str(index), word)
        return word.replace(container["volumeMounts"][0]["mountPath"], str(files))

    lines = [[BINARY, *(expand(word, index) for word in container["args"])] for index in indexes]
    pods = [subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for line in lines]
    return [pod.communicate(timeout=DEADLINE_S)[0] for pod in pods]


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
        logs = "".join(logs_of(container, range(3), tmp_path))
    merged = json.loads(output_of(BINARY, "merge", "-", "--json-output", "-", stdin=logs))
    assert (merged["total_messages"], merged["label"], merged["workload"]["linger_ms"]) == (600, LABEL, 2)


def test_a_job_with_a_token_command_is_accepted(submit):
    flags = "--shards 2 --image example.invalid/bench:1 -b 127.0.0.1:1 -X security.protocol=SASL_SSL --token-command a"
    (container,) = submit(output_of(BINARY, "kubernetes", *flags.split()))["spec"]["template"]["spec"]["containers"]
    sources = {variable["name"]: variable["valueFrom"] for variable in container["env"]}
    assert sources["TOKEN_COMMAND"] == {"secretKeyRef": {"name": "chronik-bench", "key": "token-command"}}


def test_the_documented_commands_run_again_and_stop_at_an_error(submit, tmp_path):
    manual = (ROOT / "docs/kubernetes.md").read_text().split("## On Kubernetes")[1]
    commands = manual.split("```sh\n")[1].split("```")[0].replace("--shards 8", "--shards 2")
    tools, logs = tmp_path / "tools", tmp_path / "logs"
    kubectl = [shutil.which("kubectl"), f"--kubeconfig={tmp_path}/kubeconfig", f"--cache-dir={tmp_path}/cache"]
    # No kubelet runs here, so the test runs each pod, and keeps its log for as long as the pod exists.
    wrapper = f"""[ "$1" = logs ] || exec {shlex.join(kubectl)} "$@"
    for pod in $({shlex.join(kubectl)} get pods "$2" "$3" -o name); do cat {logs}/"${{pod#pod/}}"; done"""
    tools.mkdir()
    logs.mkdir()
    for name, script in [("docker", "true"), ("kubectl", wrapper), ("chronik-bench", f'exec {BINARY} "$@"')]:
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    (tmp_path / "truststore.p12").write_text("unused")

    def run_new_pods():
        pods = json.loads(output_of(*kubectl, "get", "pods", "-o", "json"))["items"]
        for pod in pods:
            name, index = pod["metadata"]["name"], pod["metadata"]["annotations"][INDEX]
            if not (logs / name).exists():
                (logs / name).write_text(logs_of(pod["spec"]["containers"][0], [index], tmp_path)[0])
                done = json.dumps({"status": {"phase": "Succeeded"}})
                output_of(*kubectl, "patch", "pod", name, "--subresource=status", "--type=merge", "-p", done)

    def exit_code_with(load):
        (tmp_path / "merged.json").unlink(missing_ok=True)
        start = (datetime.now(UTC) + timedelta(seconds=15)).isoformat()
        script = commands.replace("--rate-limit 2M -d 5m", f"{load} -w 0 --start-at {start}")
        environment = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
        shell = subprocess.Popen(["sh", "-c", script], cwd=tmp_path, env=environment, start_new_session=True)
        try:
            eventually("the commands", lambda: run_new_pods() or shell.poll() is not None)
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGKILL)
        return shell.wait()

    controllers = f"kube-controller-manager --kubeconfig {tmp_path}/kubeconfig --secure-port 0 --leader-elect=false"
    controllers += " --controllers job,garbagecollector,serviceaccount"
    with cluster(tmp_path / "cluster", "--nodes", "1") as ready, running(*controllers.split()):
        eventually("the controllers", lambda: output_of(*kubectl, "get", "serviceaccounts", "-o", "name"))
        (tmp_path / "client.properties").write_text(f"bootstrap.servers={ready['bootstrap_servers']}\n")
        for count in [20, 30]:
            assert exit_code_with(f"-n {count}") == 0
            assert json.loads((tmp_path / "merged.json").read_text())["total_messages"] == count
        assert exit_code_with("-n many") == 2
        assert not (tmp_path / "merged.json").exists()
