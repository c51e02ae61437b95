//! What the login may not see, as one warning.

use chronik_results::{Warning, WarningCode};

#[derive(Debug, Clone, Default)]
pub(super) struct Denials {
    /// The topic whose settings were denied.
    pub(super) topic: Option<String>,
    /// The brokers' settings.
    pub(super) has_brokers: bool,
    pub(super) has_quorum: bool,
}

impl Denials {
    /// A denied quorum hides nothing if the elections were counted from metrics.
    pub(super) fn warning(&self, has_elections: bool) -> Option<Warning> {
        let topic = self.topic.as_ref().map(|name| {
            format!(
                "DescribeConfigs was denied on topic `{name}` (TOPIC_AUTHORIZATION_FAILED), so the result lacks the \
                 topic's durability settings and cleanup.policy."
            )
        });
        let brokers = "DescribeConfigs was denied on the cluster (CLUSTER_AUTHORIZATION_FAILED), so the result lacks \
                       the brokers' flush settings.";
        let quorum = "Describe was denied on the cluster (CLUSTER_AUTHORIZATION_FAILED), so elections and metadata \
                      entries are null; a --metrics-url can give them too.";
        let others = [(self.has_brokers, brokers), (self.has_quorum && !has_elections, quorum)];
        let others = others.into_iter().filter(|(is_denied, _)| *is_denied).map(|(_, text)| text);
        let hidden: Vec<_> = topic.as_deref().into_iter().chain(others).collect();
        let remedy = "`compare` cannot tell whether those changed. Ask the cluster's operator for the permission.";
        (!hidden.is_empty()).then(|| Warning::of(WarningCode::SettingsDenied, format!("{} {remedy}", hidden.join(" "))))
    }
}
