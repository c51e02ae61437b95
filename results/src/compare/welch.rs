//! Welch's interval for the difference of two means.

use distrs::StudentsT;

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

/// Student's t for a two-sided 95% interval, to within 0.1%.
fn critical_value(freedom: f64) -> f64 {
    StudentsT::ppf(0.975, freedom)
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
    freedom.is_finite().then(|| critical_value(freedom) * (a + b).sqrt())
}

/// The runs a side at which, with this spread, the margin would be under `distance`. `None` if that is
/// more than anyone would run.
pub(super) fn runs_for(base: Sample, new: Sample, distance: f64) -> Option<usize> {
    let counts: Vec<_> = (base.count.min(new.count) as usize + 1..=MOST_RUNS_ADVISED).collect();
    let at = |count: usize| margin(Sample { count: count as f64, ..base }, Sample { count: count as f64, ..new });
    counts.get(counts.partition_point(|count| at(*count).is_none_or(|margin| margin >= distance))).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `scipy.stats.t.ppf(0.975, freedom)`. Welch's degrees of freedom are fractions, and at least 2.
    #[test]
    fn critical_values_are_scipys() {
        for (freedom, expected, tolerance) in [
            (2.0, 4.302652729749462, 1e-9),
            (2.01, 4.282204280297216, 1e-3),
            (2.3, 3.807163208232131, 1e-4),
            (3.0, 3.1824463052837078, 1e-5),
            (3.7, 2.8675207071911895, 1e-5),
            (4.0, 2.7764451051977934, 1e-5),
            (5.5, 2.501858617589239, 1e-6),
            (10.0, 2.228138851986274, 1e-6),
            (100.5, 1.9838506553357993, 1e-6),
            (1998.0, 1.9611520148367054, 1e-6),
        ] {
            let found = critical_value(freedom);
            assert!((found / expected - 1.0).abs() < tolerance, "{found} at {freedom} degrees of freedom");
        }
    }

    #[test]
    fn a_figure_that_is_not_a_number_gives_no_margin() {
        let sample = |values: [f64; 3]| Sample::of(values.into_iter());
        assert_eq!(margin(sample([1.0, 2.0, f64::NAN]), sample([1.0, 2.0, 3.0])), None);
    }
}
