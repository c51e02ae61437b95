//! How well the Java client expects a batch to compress. Its `batch.size` counts the bytes that it expects.

use chronik_wire::codec::Codec;

/// The estimate falls by at most this much with each batch, and rises by at least that much.
const STEP_DOWN: f32 = 0.005;
const STEP_UP: f32 = 0.05;
const MARGIN: f32 = 1.05;

/// Ratios are compressed bytes to plain ones.
#[derive(Debug, Clone, Copy)]
pub(super) struct CompressionEstimate {
    codec: Codec,
    ratio: f32,
}

impl CompressionEstimate {
    pub(super) fn new(codec: Codec) -> Self {
        Self { codec, ratio: 1.0 }
    }

    /// What each plain byte of a new batch counts as.
    pub(super) fn factor(self) -> f32 {
        if self.codec == Codec::None { 1.0 } else { self.ratio * MARGIN }
    }

    pub(super) fn observe(&mut self, ratio: f32) {
        self.ratio = ratio.max(self.ratio + if ratio > self.ratio { STEP_UP } else { -STEP_DOWN });
    }

    /// A batch with this ratio was too large for the broker.
    pub(super) fn reset(&mut self, ratio: f32) {
        self.ratio = ratio.max(1.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_falls_slowly_and_rises_at_once() {
        let mut estimate = CompressionEstimate::new(Codec::Lz4);
        let mut after = |batches, ratio| {
            (0..batches).for_each(|_| estimate.observe(ratio));
            (estimate.ratio * 1000.0).round() as u32
        };
        assert_eq!([after(100, 0.2), after(100, 0.2), after(1, 0.21), after(1, 0.9)], [500, 200, 250, 900]);
        assert_eq!(CompressionEstimate::new(Codec::None).factor(), 1.0);
    }
}
