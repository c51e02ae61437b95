//! A histogram in bins that are evenly wide on a logarithmic scale.

use chronik_results::{Micros, RunResult, decode_histogram};

/// Holds what is above `low_us`, up to `high_us`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Bin {
    pub(crate) low_us: f64,
    pub(crate) high_us: f64,
    pub(crate) share: f64,
}

pub(crate) fn headline_histogram(result: &RunResult) -> Option<Micros> {
    decode_histogram(&result.headline().1?.hdr).filter(|histogram| !histogram.is_empty())
}

/// The top of bin `index`. With a few bins to a decade, the edges are round numbers.
fn edge_us(index: i32, per_decade: i32) -> f64 {
    let (decade, step) = (index.div_euclid(per_decade), index.rem_euclid(per_decade) as usize);
    let within = match per_decade {
        2 => [1.0, 3.0][step],
        3 => [1.0, 2.0, 5.0][step],
        _ => 10f64.powf(step as f64 / f64::from(per_decade)),
    };
    within * 10f64.powi(decade)
}

/// From the first bin that has a sample to the last.
pub(crate) fn log_bins(histogram: &Micros, per_decade: i32) -> Vec<Bin> {
    let (mut bins, mut index) = (Vec::<Bin>::new(), -1);
    for step in histogram.iter_recorded() {
        while bins.is_empty() || step.value_iterated_to() as f64 > edge_us(index, per_decade) {
            index += 1;
            bins.push(Bin { low_us: edge_us(index - 1, per_decade), high_us: edge_us(index, per_decade), share: 0.0 });
        }
        bins.last_mut().into_iter().for_each(|bin| bin.share += step.count_at_value() as f64 / histogram.len() as f64);
    }
    bins.into_iter().skip_while(|bin| bin.share == 0.0).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_sample_is_in_the_bin_that_names_it() {
        let mut histogram = chronik_results::new_histogram();
        [150, 200, 201, 1500].into_iter().for_each(|micros| histogram.record(micros).unwrap());
        let bins: Vec<_> = super::log_bins(&histogram, 3).iter().map(|bin| (bin.high_us, bin.share)).collect();
        assert_eq!(bins, [(200.0, 0.5), (500.0, 0.25), (1000.0, 0.0), (2000.0, 0.25)]);
    }
}
