//! The page of a comparison.

use chronik_results::compare::{Comparison, Pair, Verdict};
use maud::{Markup, html};

use super::figures;
use super::health::with_trouble;
use super::many::series_table;
use super::run::settings;
use super::{Finding, Tone, page, table};
use crate::series::{Series, own_warnings};
use crate::tables::{FOOTNOTE, HEADINGS, cells, pair_title, reason, side_name};

pub(super) fn finding(comparison: &Comparison<'_>) -> Finding {
    let (tone, headline) = match comparison.verdict {
        Verdict::Regressed => (Tone::Bad, "Regressed."),
        Verdict::Inconclusive => (Tone::Doubt, "Inconclusive."),
        Verdict::Improved => (Tone::Good, "Improved."),
        Verdict::Unchanged => (Tone::Good, "Unchanged."),
    };
    Finding { tone, headline: headline.to_owned(), detail: reason(comparison) }
}

fn section(pair: &Pair<'_>, threshold_pct: f64) -> Markup {
    let sides = [("base", &pair.base), ("new", &pair.new)];
    let overlaid = sides.map(|(side, runs)| Series { name: side_name(side, runs), runs: runs.clone() });
    let each = sides.iter().flat_map(|(side, runs)| {
        runs.iter().map(move |run| Series { name: format!("{side}: {}", run.name), runs: vec![run] })
    });
    // The verdict comes second, so that a narrow screen shows it without scrolling.
    let order = [0, 5, 3, 4, 1, 2];
    let rows = pair.changes.iter().map(cells).map(|row| order.map(|column| row[column].clone()));
    html! {
        h2 { (pair_title(pair)) }
        (table(order.map(|column| HEADINGS[column]), rows))
        p .note { (FOOTNOTE) }
        @for chart in [figures::changes(pair, threshold_pct), figures::curves(&overlaid)].iter().flatten() { (chart.figure()) }
        details { summary { "Each run" } (series_table("Run", &each.collect::<Vec<_>>())) }
        @for (side, runs) in sides {
            @if let Some(first) = runs.first() { details { summary { "Settings of the " (side) " side" } (settings(first)) } }
        }
    }
}

pub fn comparison_page(comparison: &Comparison<'_>) -> String {
    let runs: Vec<_> = comparison.pairs.iter().flat_map(|pair| pair.base.iter().chain(&pair.new)).copied().collect();
    let is_new = |own: &chronik_results::Warning| comparison.warnings.iter().all(|said| said.code != own.code);
    let warnings: Vec<_> =
        comparison.warnings.iter().cloned().chain(own_warnings(&runs).into_iter().filter(is_new)).collect();
    let body = html! { @for pair in &comparison.pairs { (section(pair, comparison.rules.threshold * 100.0)) } };
    let new: Vec<_> = comparison.pairs.iter().flat_map(|pair| &pair.new).copied().collect();
    page("Comparison", &with_trouble(finding(comparison), &new), &warnings, &body)
}
