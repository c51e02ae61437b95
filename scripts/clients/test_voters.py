"""`quorum add` and `quorum remove` on a dynamic quorum of Apache Kafka, over SASL_SSL."""

import json

import pytest

from scripts.harness.apache_kafka import BRIEF_JVM_OPTIONS, apache_kafka, tool
from scripts.harness.bench import BINARY, eventually, output_of
from scripts.harness.logins import WORKING

# So that a busy machine causes no election in the middle of a change.
PATIENCE = {"controller.quorum.fetch.timeout.ms": 8000}


def test_a_vote_is_taken_and_given_back_and_each_refusal_has_its_cause(tmp_path):
    options = {"jvm_options": BRIEF_JVM_OPTIONS, "more_settings": PATIENCE, "has_dynamic_quorum": True}
    with apache_kafka(tmp_path, secure_listeners={"SASL_SSL": "SASL_SSL"}, **options) as kafka:
        login = WORKING["scram-sha-512"].write(tmp_path / "client.properties", kafka.listeners, tmp_path)

        def quorum(words):
            return json.loads(output_of(BINARY, "quorum", *words.split(), "--format", "json", "--client-config", login))

        def refused(words, cause):
            with pytest.raises(RuntimeError, match=f"ended with 3:(?s:.*){cause}"):
                quorum(words)

        def voters_by_kafkas_tool():
            command = [*tool("org.apache.kafka.tools.MetadataQuorumCommand"), "--bootstrap-server", kafka.addresses[0]]
            status = dict(line.split(":", 1) for line in output_of(*command, "describe", "--status").splitlines())
            return {voter["id"] for voter in json.loads(status["CurrentVoters"])}

        before = quorum("describe")
        follower = next(voter for voter in before["voters"] if voter["id"] != before["leader"])
        node, listener = follower["id"], f"--listener CONTROLLER://{follower['address']}"
        refused(f"add {node} {listener}", "it is a voter already")
        refused(f"add 9 {listener}", "it has not joined")

        quorum(f"remove {node}")
        assert voters_by_kafkas_tool() == {1, 2, 3} - {node}
        eventually("it to follow", lambda: any(learner["id"] == node for learner in quorum("describe")["learners"]))
        refused(f"remove {node}", "it is no voter")
        refused(f"add {node}", "Add `--listener")

        quorum(f"add {node} {listener}")
        assert voters_by_kafkas_tool() == {1, 2, 3}
