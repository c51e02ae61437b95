//! What a topic may be called.

/// Holds the consumer groups' offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";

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
