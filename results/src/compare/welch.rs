//! Welch's interval for the difference of two means.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Fewer runs than this on a side say too little about their own spread.
pub(super) const LEAST_RUNS: usize = 3;
pub(super) const MOST_RUNS_ADVISED: usize = 1000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub(super) mean: f64,
    variance: f64,
    count: f64,
}

impl Sample {
    pub(super) fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let count = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / count;
        Self { mean, variance: values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0), count }
    }
}

/// Half the width of the 95% interval, or `None` with too few runs.
pub(super) fn margin(base: Sample, new: Sample) -> Option<f64> {
    if base.count.min(new.count) < LEAST_RUNS as f64 {
        return None;
    }
    let [a, b] = [base, new].map(|side| side.variance / side.count);
    // Rounding leaves a trace of variance in runs that are all the same.
    if a + b < 1e-24 {
        return Some(0.0);
    }
    let freedom = (a + b).powi(2) / (a * a / (base.count - 1.0) + b * b / (new.count - 1.0));
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.975) * (a + b).sqrt())
}

/// The runs a side at which, with this spread, the margin would be under `distance`. `None` if that is
/// more than anyone would run.
pub(super) fn runs_for(base: Sample, new: Sample, distance: f64) -> Option<usize> {
    let counts: Vec<_> = (base.count.min(new.count) as usize + 1..=MOST_RUNS_ADVISED).collect();
    let at = |count: usize| margin(Sample { count: count as f64, ..base }, Sample { count: count as f64, ..new });
    counts.get(counts.partition_point(|count| at(*count).is_none_or(|margin| margin >= distance))).copied()
}
