"""Kafka's own tools move partitions, elect leaders and unregister a broker on a cluster of three."""

import json

from scripts.harness.apache_kafka import tool
from scripts.harness.bench import cluster, eventually, measure, output_of

# So that a machine that is busy starting Java moves no leader by itself.
LONG_SESSION = ("--broker-config", "broker.session.timeout.ms=10000")


def test_kafkas_tools_empty_a_broker_and_unregister_it(tmp_path):
    with cluster(tmp_path / "cluster", *LONG_SESSION) as ready:
        first = ready["bootstrap_servers"].split(",")[0]
        plan = tmp_path / "plan.json"

        def run(name, flags, command=""):
            main_class = f"org.apache.kafka.tools.{name}"
            return output_of(*tool(main_class), *command.split(), "--bootstrap-server", first, *flags.split())

        def reassign(flags):
            return run("reassign.ReassignPartitionsCommand", f"--reassignment-json-file {plan} {flags}")

        def sizes():
            described = json.loads(run("LogDirsCommand", "--describe --topic-list t").splitlines()[-1])
            held = {broker["broker"]: broker["logDirs"][0]["partitions"] for broker in described["brokers"]}
            return {broker: partitions[0]["size"] for broker, partitions in held.items() if partitions}

        run("TopicCommand", "--create --topic t --replica-assignment 3:1")
        measure(f"-b {first} -t t -n 1000")
        before = sizes()
        assert before.keys() == {1, 3}
        plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": [2, 1]}]}))

        reassign("--execute --throttle 0")
        assert "replicas: 2,1,3. adding: 2. removing: 3." in run("reassign.ReassignPartitionsCommand", "--list")
        assert "Successfully cancelled" in reassign("--cancel")
        assert sizes() == before

        reassign("--execute --throttle 1000000")
        eventually("the move", lambda: "is completed" in reassign("--verify"))
        assert sizes() == {1: before[1], 2: before[1]}
        assert "throttled" not in run("TopicCommand", "--describe --topic t")

        plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": [1, 2]}]}))
        reassign("--execute")
        assert "t-0" in run("LeaderElectionCommand", "--election-type preferred --all-topic-partitions")
        assert "Valid replica already elected" in run(
            "LeaderElectionCommand", "--election-type preferred --topic t --partition 0"
        )
        assert "Leader: 1" in run("TopicCommand", "--describe --topic t")
        assert "no longer registered" in run("ClusterTool", "--id 3", command="unregister")
