//! The highest latency of each broker's messages over time, with a line where a diagnosis finds that node at fault.

use std::collections::BTreeSet;

use chronik_results::{HeatRow, RunResult};
use maud::{Markup, html};
use plotters::style::RGBColor;

use super::axis::Axis;
use super::chart::{Chart, LineStyle, Mark, css};
use crate::number::trimmed;

/// From each latency in microseconds on. The scale is the same for every run, and darkens evenly.
const LEVELS: [(u64, &str, RGBColor); 7] = [
    (0, "under 3 ms", RGBColor(0xf4, 0xf6, 0xdf)),
    (3_000, "3 ms", RGBColor(0xf7, 0xec, 0xb5)),
    (10_000, "10 ms", RGBColor(0xf9, 0xd9, 0x8a)),
    (30_000, "30 ms", RGBColor(0xf7, 0xb2, 0x5c)),
    (100_000, "100 ms", RGBColor(0xe8, 0x70, 0x2e)),
    (300_000, "300 ms", RGBColor(0xb8, 0x2c, 0x1e)),
    (1_000_000, "1 s and more", RGBColor(0x5e, 0x0b, 0x2b)),
];
const AT_FAULT: LineStyle = LineStyle(0);
const ROW_PX: u32 = 30;

/// Slots of one level in a row are one cell.
fn cells(row: &HeatRow, slot_s: f64, y: f64) -> Vec<(usize, Mark)> {
    let level = |max_us: &Option<u64>| LEVELS.iter().rposition(|(from_us, ..)| *max_us >= Some(*from_us));
    let (mut first, mut cells) = (0, Vec::new());
    for alike in row.max_us.chunk_by(|a, b| level(a) == level(b)) {
        let corners = [(first as f64 * slot_s, y + 0.44), ((first + alike.len()) as f64 * slot_s, y - 0.44)];
        cells.extend(level(&alike[0]).map(|level| (level, Mark::Cell(LEVELS[level].2, corners))));
        first += alike.len();
    }
    cells
}

pub(super) fn heat_map(result: &RunResult, x: Axis) -> Option<Markup> {
    let map = &result.breakdown.as_ref().filter(|breakdown| !breakdown.heat_map.rows.is_empty())?.heat_map;
    let blamed = || result.diagnosis.iter().flatten().filter_map(|cause| Some((cause.node?, &cause.spans_s)));
    let nodes: BTreeSet<_> = map.rows.iter().map(|row| row.broker).chain(blamed().map(|(node, _)| node)).collect();
    let y_of = |node: i32| nodes.range(node..).count() as f64 - 1.0;
    let mut cells: Vec<_> = map.rows.iter().flat_map(|row| cells(row, map.slot_s, y_of(row.broker))).collect();
    // The darkest are drawn last, so that a narrow spike is never covered.
    cells.sort_by_key(|(level, _)| *level);
    let faults = blamed().flat_map(|(node, spans_s)| {
        let y = y_of(node);
        spans_s
            .iter()
            .map(move |[start_s, end_s]| Mark::Cell(AT_FAULT.colour(), [(*start_s, y + 0.12), (*end_s, y - 0.12)]))
    });
    let marks = cells.into_iter().map(|(_, cell)| cell).chain(faults).collect();
    let y = Axis::names("Broker", nodes.iter().rev().map(i32::to_string).collect());
    let title = format!("Highest latency by broker, for each {} s", trimmed(map.slot_s, 1));
    let chart = Chart { height_px: Some(50 + ROW_PX * nodes.len() as u32), ..Chart::new(title, x, y, marks) };
    let legend = html! {
        ul .legend {
            @for (_, name, colour) in LEVELS { li { b style={ "color: " (css(colour)) } { "■" } (name) } }
            @if blamed().next().is_some() { li { b style={ "color: " (AT_FAULT.css()) } { "▬" } "at fault" } }
        }
    };
    Some(html! {
        (chart.with_legend(&legend))
        p .note {
            "A message counts where it was due, and in the row of the broker that acknowledged or served it. That broker \
             may have been waiting for a follower."
        }
    })
}
