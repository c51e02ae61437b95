//! What tells a Java client's settings from librdkafka's.

/// Settings that both have under one name, beyond those for which Java's name is translated.
const SHARED: &str = "acks allow.auto.create.topics auto.commit.interval.ms auto.offset.reset batch.size \
    bootstrap.servers check.crcs client.dns.lookup client.id client.rack compression.type connections.max.idle.ms \
    delivery.timeout.ms enable.auto.commit enable.idempotence enable.metrics.push fetch.max.bytes fetch.min.bytes \
    group.id group.instance.id group.protocol group.remote.assignor heartbeat.interval.ms isolation.level linger.ms \
    max.in.flight.requests.per.connection max.partition.fetch.bytes max.poll.interval.ms max.poll.records metadata.max.age.ms \
    metadata.recovery.rebootstrap.trigger.ms metadata.recovery.strategy partition.assignment.strategy \
    reconnect.backoff.max.ms reconnect.backoff.ms request.timeout.ms retries retry.backoff.max.ms retry.backoff.ms \
    sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin sasl.kerberos.service.name sasl.mechanism \
    sasl.oauthbearer.client.credentials.client.id sasl.oauthbearer.client.credentials.client.secret \
    sasl.oauthbearer.scope sasl.oauthbearer.token.endpoint.url \
    security.protocol session.timeout.ms socket.connection.setup.timeout.ms ssl.cipher.suites \
    ssl.endpoint.identification.algorithm ssl.key.password ssl.keystore.location ssl.keystore.password \
    transaction.timeout.ms";

/// Whether the Java client has a setting of librdkafka's too.
pub(super) fn shares(name: &str) -> bool {
    SHARED.split_whitespace().any(|shared| shared == name)
}

/// The Java client reads no more than the host and the port of `SASL_SSL://host:port`.
pub(super) fn without_protocols(servers: &str) -> String {
    let items = servers.split(|letter: char| letter == ',' || letter.is_whitespace());
    items.map(|item| item.split_once("://").map_or(item, |(_, address)| address)).collect::<Vec<_>>().join(",")
}

/// The nearest number that librdkafka takes, from its words on one that is out of its range.
pub(super) fn nearest_allowed(value: &str, refusal: &str) -> Option<i64> {
    let (least, most) = refusal.split_once("allowed range ")?.1.trim().split_once("..")?;
    Some(value.parse::<i64>().ok()?.max(least.parse().ok()?).min(most.parse().ok()?))
}
