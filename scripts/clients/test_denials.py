"""Each API, in each version that both serve, goes to this broker and to Apache Kafka under a login that lacks the ACL.
The answers are compared field by field."""

import json
from base64 import b64encode

import pytest

from scripts.clients.test_differential import batch
from scripts.harness.apache_kafka import LOGIN, apache_kafka
from scripts.harness.bench import ROOT, cluster, eventually, output_of

MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "listener.security.protocol.map": "LOGIN:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.login.plain.sasl.jaas.config": f'{MODULE} required user_{LOGIN[0]}="{LOGIN[1]}";',
    "num.partitions": 1,
}
# What differs between any two clusters, and the wording of errors.
NOT_COMPARED = {"ErrorMessage", "ClusterID", "TopicID", "Port", "UnknownTags"}
DENIALS = {29, 30, 31, 53}


def encoded(data):
    return b64encode(data).decode()


def topics(partition, name="t"):
    return [{"Topic": name, "Partitions": [partition]}]


def acl(name, kind, operation):
    resource = {"ResourceType": kind, "ResourceName": name, "ResourcePatternType": "LITERAL"}
    return resource | {"Principal": f"User:{LOGIN[0]}", "Host": "*", "Operation": operation, "PermissionType": "ALLOW"}


ANY_ACL = dict.fromkeys(["ResourceType", "ResourcePatternType", "Operation", "PermissionType"], "ANY")
NO_EPOCH = {"CurrentLeaderEpoch": -1}
SETTING = [{"Name": "log.retention.ms", "Value": "1"}]
RESOURCES = [
    {"ResourceType": "TOPIC", "ResourceName": "t", "Configs": [{"Name": "retention.ms", "Value": "1"}]},
    {"ResourceType": "BROKER", "ResourceName": "1", "Configs": SETTING},
]
SCRAM_USER = {"Name": "u", "Mechanism": 1, "Iterations": 4096, "Salt": "AA==", "SaltedPassword": encoded(bytes(32))}
QUOTA = {"Entity": [{"Type": "user", "Name": "u"}], "Ops": [{"Key": "producer_byte_rate", "Value": 1}]}
TRANSACTION = {"TransactionalID": "x", "ProducerID": 1}
MEMBER = {"Group": "g", "MemberID": "m", "Generation": 1}
REQUESTS = {
    "Produce": {"Acks": -1, "Topics": topics({"Records": encoded(batch())})},
    "Fetch": {
        "Topics": topics({"PartitionMaxBytes": 1000, "LastFetchedEpoch": -1, "HighWatermark": 2**63 - 1, **NO_EPOCH})
    },
    "ListOffsets": {"Topics": topics({"Timestamp": -1, **NO_EPOCH})},
    "OffsetForLeaderEpoch": {"Topics": topics(NO_EPOCH)},
    "Metadata": {
        "Topics": [{"Topic": "t"}, {"Topic": "absent"}],
        "AllowAutoTopicCreation": True,
        "IncludeTopicAuthorizedOperations": True,
    },
    "DescribeTopicPartitions": {"Topics": [{"Topic": "t"}, {"Topic": "absent"}]},
    "CreateTopics": {"Topics": [{"Topic": "new", "NumPartitions": 1, "ReplicationFactor": 1}]},
    "DeleteTopics": {"TopicNames": ["t"], "Topics": [{"Topic": "t"}]},
    "CreatePartitions": {"Topics": [{"Topic": "t", "Count": 2}]},
    "DeleteRecords": {"Topics": topics({"Offset": -1})},
    "InitProducerID": {"TransactionTimeoutMillis": 1000},
    "FindCoordinator": {"CoordinatorKey": "g", "CoordinatorKeys": ["g"]},
    "JoinGroup": {"Group": "g", "SessionTimeoutMillis": 30_000, "ProtocolType": "c", "Protocols": [{"Name": "p"}]},
    "SyncGroup": MEMBER,
    "Heartbeat": MEMBER,
    "LeaveGroup": MEMBER | {"Members": [{"MemberID": "m"}]},
    "OffsetCommit": {"Group": "g", "Topics": topics({"Offset": 0})},
    "OffsetFetch": {"Group": "g", "Topics": topics(0), "Groups": [{"Group": "g", "Topics": topics(0)}]},
    "OffsetDelete": {"Group": "g", "Topics": topics({})},
    "AddPartitionsToTxn": TRANSACTION | {"Topics": topics(0)},
    "AddOffsetsToTxn": TRANSACTION | {"Group": "g"},
    "EndTxn": TRANSACTION,
    "TxnOffsetCommit": TRANSACTION | {"Group": "g", "Topics": topics({})},
    "WriteTxnMarkers": {"Markers": [{"ProducerID": 1, "Topics": topics(0)}]},
    "DescribeProducers": {"Topics": topics(0)},
    "DescribeTransactions": {"TransactionalIDs": ["x"]},
    "ListTransactions": {},
    "ConsumerGroupHeartbeat": {"Group": "g", "MemberID": "m", "SubscribedTopicNames": ["t"]},
    "ConsumerGroupDescribe": {"Groups": ["g"]},
    "DescribeGroups": {"Groups": ["g"]},
    "DeleteGroups": {"Groups": ["g"]},
    "ListGroups": {},
    "DescribeConfigs": {"Resources": RESOURCES},
    "AlterConfigs": {"Resources": RESOURCES},
    "IncrementalAlterConfigs": {"Resources": RESOURCES},
    "DescribeCluster": {"IncludeClusterAuthorizedOperations": True},
    "DescribeQuorum": {"Topics": topics({}, "__cluster_metadata")},
    "AddRaftVoter": {"VoterID": 9},
    "RemoveRaftVoter": {"VoterID": 9},
    "UnregisterBroker": {"BrokerID": 9},
    "AlterPartitionAssignments": {"Topics": topics({"Replicas": [1]})},
    "ListPartitionReassignments": {},
    "ElectLeaders": {"Topics": topics(0)},
    "DescribeLogDirs": {},
    "DescribeACLs": ANY_ACL,
    "CreateACLs": {"Creations": [acl("t", "TOPIC", "ALL")]},
    "DeleteACLs": {"Filters": [ANY_ACL]},
    "DescribeUserSCRAMCredentials": {"Users": [{"Name": "u"}]},
    "AlterUserSCRAMCredentials": {"Upsertions": [SCRAM_USER]},
    "DescribeClientQuotas": {},
    "AlterClientQuotas": {"Entries": [QUOTA]},
    "UpdateFeatures": {"FeatureUpdates": [{"Feature": "metadata.version", "MaxVersionLevel": 21, "UpgradeType": 1}]},
}
# They need no ACL.
OF_A_LOGIN = {"ApiVersions", "SASLHandshake", "SASLAuthenticate"}
# They leave out what the caller may not see.
FILTERED = {"ListGroups", "ListTransactions", "DescribeCluster"}


def ask(address, calls, login=()):
    lines = "".join(json.dumps({"API": api, "Version": version, "Request": body}) for api, version, body in calls)
    return list(map(json.loads, output_of(ROOT / "target/interop/ask", address, *login, stdin=lines).splitlines()))


def fields(value, path=""):
    """Each value by its path."""
    if isinstance(value, list) and value:
        value = dict(enumerate(sorted(value, key=lambda item: str(fields(item)))))
    if not isinstance(value, dict):
        return {path: value}
    parts = (fields(inner, f"{path}.{name}") for name, inner in value.items() if name not in NOT_COMPARED)
    return {name: inner for part in parts for name, inner in part.items()}


def codes(answer):
    return {value for name, value in fields(answer).items() if name.endswith(".ErrorCode")} - {0}


class Target:
    def __init__(self, address, listeners):
        self.address, self.login_address = address, listeners["LOGIN"]
        self.as_admin("CreateTopics", 4, {"Topics": [{"Topic": "t", "NumPartitions": 1, "ReplicationFactor": 1}]})
        for api, version in [("FindCoordinator", 2), ("OffsetCommit", 7)]:
            eventually("a group", lambda a=api, v=version: not codes(self.as_admin(a, v, REQUESTS[a])))
        self.versions = self.as_admin("ApiVersions", 0, {})

    def as_admin(self, api, version, body):
        return ask(self.address, [(api, version, body)])[0]

    def as_user(self, api, versions, body):
        return ask(self.login_address, [(api, version, body) for version in versions], LOGIN)


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    flags = ["--nodes=1", *(f"--broker-config={name}={value}" for name, value in SETTINGS.items())]
    with (
        apache_kafka(tmp_path_factory.mktemp("kafka"), 1, more_settings=SETTINGS) as kafka,
        cluster(tmp_path_factory.mktemp("ours"), *flags) as ours,
    ):
        yield Target(ours["bootstrap_servers"], ours["listeners"]), Target(kafka.addresses[0], kafka.listeners)


def compare(targets, api):
    """Gives Kafka's answer in the latest version."""
    firsts, lasts = zip(*(target.versions[api] for target in targets), strict=True)
    # Kafka names Produce from version 0 on, and serves it from 3.
    versions = range(max(*firsts, 3 if api == "Produce" else 0), min(lasts) + 1)
    ours, theirs = (target.as_user(api, versions, REQUESTS[api]) for target in targets)
    for our, their in zip(ours, theirs, strict=True):
        assert fields(our) == fields(their)
    return theirs[-1]


def test_every_api_that_is_served_has_a_request_here(targets):
    assert set(targets[0].versions) == set(REQUESTS) | OF_A_LOGIN


@pytest.mark.parametrize("api", REQUESTS)
def test_a_login_without_an_acl_gets_the_same_answer(targets, api):
    answer = compare(targets, api)
    assert bool(codes(answer) & DENIALS) != (api in FILTERED)


@pytest.mark.parametrize(
    ("allowed", "apis"),
    [
        (("g", "GROUP", "ALL"), ["OffsetCommit", "OffsetFetch", "OffsetDelete"]),
        (("g", "GROUP", "DESCRIBE"), ["JoinGroup", "OffsetCommit", "DeleteGroups", "OffsetDelete"]),
        (("t", "TOPIC", "DESCRIBE"), ["Produce", "Fetch", "DeleteTopics", "DeleteRecords", "DescribeConfigs"]),
        (("x", "TRANSACTIONAL_ID", "WRITE"), ["AddPartitionsToTxn", "AddOffsetsToTxn", "TxnOffsetCommit"]),
        (("absent", "TOPIC", "DESCRIBE"), ["Metadata", "DescribeTopicPartitions"]),
        (("kafka-cluster", "CLUSTER", "DESCRIBE"), ["CreateACLs", "ElectLeaders", "AlterClientQuotas", "CreateTopics"]),
    ],
)
def test_a_login_with_too_little_gets_the_same_answer(targets, allowed, apis):
    def await_acls(count):
        for target in targets:
            eventually(
                "the ACLs", lambda t=target: len(t.as_admin("DescribeACLs", 1, ANY_ACL)["Resources"] or []) == count
            )

    for target in targets:
        assert not codes(target.as_admin("CreateACLs", 1, {"Creations": [acl(*allowed)]}))
    try:
        await_acls(1)
        for api in apis:
            assert codes(compare(targets, api)) & DENIALS, api
    finally:
        for target in targets:
            target.as_admin("DeleteACLs", 1, REQUESTS["DeleteACLs"])
        await_acls(0)
