//! What a topic may be called.

/// Holds the consumer groups' offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Holds the transaction coordinator's decisions.
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Whether only the broker itself may create, write or change the topic.
pub(crate) fn is_internal_topic(name: &str) -> bool {
    name == OFFSETS_TOPIC || name == TRANSACTIONS_TOPIC
}

/// Applies Kafka's rule for topic names; the error says which part is broken.
pub fn check_topic_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() || name.len() > 249 {
        Err("a topic's name has 1 to 249 characters")
    } else if name == "." || name == ".." {
        Err("a topic cannot be called `.` or `..`")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        Err("a topic's name has only ASCII letters, digits, `.`, `_` and `-`")
    } else {
        Ok(())
    }
}
