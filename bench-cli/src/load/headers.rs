//! The headers that each record carries.

use chronik_wire::batch::RecordHeaders;
use fastrand::Rng;

use crate::plan::Headers;

/// Each one's name and value. Like a trace's ids, the values do not compress, but all records have the same.
pub(crate) fn header_pairs(headers: Headers) -> Vec<(String, Vec<u8>)> {
    let mut rng = Rng::with_seed(0x5eed);
    let mut value = || (0..headers.value_bytes).map(|_| rng.alphanumeric() as u8).collect();
    (0..headers.count).map(|number| (format!("header-{number}"), value())).collect()
}

/// The same, encoded.
pub(crate) fn record_headers(headers: Headers) -> RecordHeaders {
    RecordHeaders::new(header_pairs(headers).iter().map(|(name, value)| (name.as_str(), &value[..])))
}
