//! Latency histograms, their summaries, and their text form.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

/// Latencies in microseconds, to three significant digits.
pub type Micros = Histogram<u64>;

const DIGITS: u8 = 3;
const COMPRESSED_V2_COOKIE: [u8; 4] = [0x1c, 0x84, 0x93, 0x14];
const MAX_COUNTS_BYTES: u32 = 1 << 20;
/// From 0 to p99.99.
const CURVE_STEPS: u32 = 80;
const HOUR_US: u64 = 3_600_000_000;

/// Starts small and grows to fit, so that no value is clipped.
pub fn new_histogram() -> Micros {
    Histogram::new(DIGITS).expect("three digits are allowed")
}

/// The value at a percentile from 0 to 100, or `None` without samples. The rank is rounded to the
/// nearest, as HdrHistogram's C and Python ports do, so that they read the same value from `hdr`.
pub fn percentile(histogram: &Micros, percent: f64) -> Option<u64> {
    let rank = ((percent * histogram.len() as f64 / 100.0 + 0.5) as u64).max(1);
    let mut seen = 0;
    let reached = histogram.iter_recorded().find(|step| {
        seen += step.count_at_value();
        seen >= rank
    });
    reached.map(|step| step.value_iterated_to())
}

/// Base64 of HdrHistogram's compressed V2 format. The stated range is the same in every result
/// (1 µs to an hour, unless a value is beyond it), so that other libraries can add them up.
pub fn encode_histogram(histogram: &Micros) -> String {
    let mut fixed = Micros::new_with_bounds(1, HOUR_US.max(histogram.max()), DIGITS).expect("the bounds are in order");
    fixed.add(histogram).expect("the bounds hold the largest value");
    let mut bytes = Vec::new();
    V2DeflateSerializer::new().serialize(&fixed, &mut bytes).expect("counts fit 63 bits, and memory takes any write");
    STANDARD.encode(bytes)
}

/// `None` if the text is not a histogram.
pub fn decode_histogram(text: &str) -> Option<Micros> {
    let bytes = STANDARD.decode(text).ok()?;
    // The library reserves whatever length the header states, before it reads that much.
    let mut header = [0; 8];
    flate2::read::ZlibDecoder::new(bytes.get(8..)?).read_exact(&mut header).ok()?;
    let is_compressed = bytes.starts_with(&COMPRESSED_V2_COOKIE);
    (is_compressed && u64::from_be_bytes(header) as u32 <= MAX_COUNTS_BYTES).then_some(())?;
    let mut histogram: Micros = Deserializer::new().deserialize(&mut bytes.as_slice()).ok()?;
    histogram.auto(true);
    Some(histogram)
}

/// The sum of the histograms, if there is one.
pub(crate) fn added<'a>(texts: impl IntoIterator<Item = &'a String>) -> Option<Micros> {
    texts.into_iter().filter_map(|text| decode_histogram(text)).reduce(|sum, one| sum + one)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Latency {
    pub count: u64,
    pub mean_us: f64,
    pub p50_us: u64,
    pub p90_us: u64,
    pub p95_us: u64,
    pub p99_us: u64,
    pub p999_us: u64,
    pub p9999_us: u64,
    pub max_us: u64,
    pub hdr: String,
}

impl Latency {
    /// `None` without samples.
    pub fn of(histogram: &Micros) -> Option<Self> {
        let at = |percent| percentile(histogram, percent);
        Some(Self {
            count: histogram.len(),
            p50_us: at(50.0)?,
            p90_us: at(90.0)?,
            p95_us: at(95.0)?,
            p99_us: at(99.0)?,
            p999_us: at(99.9)?,
            p9999_us: at(99.99)?,
            max_us: at(100.0)?,
            mean_us: histogram.mean(),
            hdr: encode_histogram(histogram),
        })
    }

    /// Percentiles and their latencies, closer together towards the tail, as far as there are samples.
    pub(crate) fn curve(&self) -> Vec<(f64, f64)> {
        let Some(histogram) = decode_histogram(&self.hdr) else { return Vec::new() };
        let tails = (0..=CURVE_STEPS).map(|step| 10f64.powf(-4.0 * f64::from(step) / f64::from(CURVE_STEPS)));
        let percents = tails.take_while(|tail| tail * self.count as f64 >= 0.999).map(|tail| 100.0 * (1.0 - tail));
        percents.filter_map(|percent| Some((percent, percentile(&histogram, percent)? as f64))).collect()
    }
}

/// Each kind of latency that the run measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Latencies {
    /// From when a message was due to its acknowledgement.
    pub ack: Option<Latency>,
    /// From when it was handed to the client to its acknowledgement.
    pub service: Option<Latency>,
    /// From when it was due to when a consumer got it.
    pub end_to_end: Option<Latency>,
    /// How long a consumer that had run out of records waited for the next.
    pub poll: Option<Latency>,
    /// From when a create or delete of a topic was due to its answer.
    pub operation: Option<Latency>,
    /// Under a rate: from when a message was due to when it was handed to the client.
    pub lateness: Option<Latency>,
    /// From when a transaction's last message was acknowledged to the answer to its commit.
    #[serde(default)]
    pub commit: Option<Latency>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn histogram_of(values: &[u64]) -> Micros {
        let mut histogram = new_histogram();
        values.iter().for_each(|value| histogram.record(*value).unwrap());
        histogram
    }

    #[test]
    fn no_samples_give_no_latency() {
        assert_eq!(Latency::of(&new_histogram()), None);
    }

    #[test]
    fn a_thousand_steps_give_their_own_percentiles() {
        let latency = Latency::of(&histogram_of(&(1..=1000).collect::<Vec<_>>())).unwrap();
        assert_eq!((latency.p50_us, latency.p99_us, latency.p999_us, latency.max_us), (500, 990, 999, 1000));
        assert_eq!(latency.mean_us, 500.5);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn percentiles_are_within_a_thousandth_of_the_sorted_samples_and_survive_encoding(
            mut values in prop::collection::vec((0..34u32, any::<u64>()).prop_map(|(bits, n)| n % (2 << bits)), 1..300),
            percent in 0.0..=100.0f64,
        ) {
            let decoded = decode_histogram(&encode_histogram(&histogram_of(&values))).unwrap();
            values.sort();
            let exact = values[((percent * values.len() as f64 / 100.0).round() as usize).max(1) - 1];
            let found = percentile(&decoded, percent).unwrap();
            prop_assert!(found >= exact && found - exact <= exact / 1000, "{found} for {exact}");
            prop_assert_eq!(decoded.len(), values.len() as u64);
        }
    }
}
