//! The words for a diagnosis that the terminal and the page share.

use chronik_results::{Diagnosis, RunResult};

const CALM: &str = "A calm run: no message was far slower than the usual one.";
const SPANS_SHOWN: usize = 5;

/// The time of day in UTC, that many seconds into the window.
pub(crate) fn wall_clock(result: &RunResult, at_s: f64) -> String {
    let since = std::time::Duration::try_from_secs_f64(at_s).unwrap_or_default();
    result.started_at.checked_add(since).unwrap_or(result.started_at).strftime("%H:%M:%S%.3f").to_string()
}

/// Such as `From 3.10 s to 3.42 s (10:15:45.223 UTC)`.
pub(crate) fn when(result: &RunResult, cause: &Diagnosis) -> String {
    let span =
        |[start_s, end_s]: &[f64; 2]| format!("{start_s:.2} to {end_s:.2} s ({} UTC)", wall_clock(result, *start_s));
    let mut spans: Vec<_> = cause.spans_s.iter().take(SPANS_SHOWN).map(span).collect();
    spans
        .extend((cause.spans_s.len() > SPANS_SHOWN).then(|| format!("and {} more", cause.spans_s.len() - SPANS_SHOWN)));
    format!("When: {}.", spans.join(", "))
}

/// `None` unless the run was diagnosed, and nothing was found.
pub(crate) fn calm(result: &RunResult) -> Option<&'static str> {
    result.diagnosis.as_ref()?.is_empty().then_some(CALM)
}

/// A paragraph for each cause. Only the first has its advice and its times.
pub(crate) fn paragraphs(result: &RunResult) -> Vec<String> {
    let causes = result.diagnosis.iter().flatten().enumerate().map(|(index, cause)| match index {
        0 => format!("{} {} {}", cause.summary(), cause.advice, when(result, cause)),
        _ => cause.summary(),
    });
    causes.chain(calm(result).map(str::to_owned)).collect()
}
