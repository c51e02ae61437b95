//! Comparisons and repeats as tables of text: for a terminal, and as Markdown.

use chronik_results::compare::{
    Change, Comparison, METRICS, Pair, RECOVERY_FLOOR_MS, Unit, Verdict, by_workload, caveats,
};
use chronik_results::{Record, Warning};

use crate::number::{figure, one_line, trimmed, wrapped};
use crate::series::{Series, own_warnings, series_of};
use crate::side_by_side::{reported_bounds, step_rows, targets_line};

pub(crate) const HEADINGS: [&str; 6] = ["Metric", "Base", "New", "Change", "95% interval", "Verdict"];
pub(crate) const FOOTNOTE: &str =
    "* decides the verdict. Rates and latencies are geometric means over runs, and counts are plain means.";
const STEP_HEADINGS: [&str; 3] = ["Step", "Base", "New"];
const WIDTH: usize = 100;

fn percent(value: f64) -> String {
    if value.abs() < 0.05 { "0.0%".to_owned() } else { format!("{value:+.1}%") }
}

pub(crate) fn cells(change: &Change) -> [String; 6] {
    [
        format!("{}{}", change.metric.title, if change.decides { " *" } else { "" }),
        figure(change.metric.unit, change.base),
        figure(change.metric.unit, change.new),
        change.change_pct.map_or("-".to_owned(), percent),
        change.interval_pct.map_or("-".to_owned(), |[low, high]| format!("{} to {}", percent(low), percent(high))),
        if change.base.zip(change.new).is_some() || change.decides { change.verdict.as_str() } else { "-" }.to_owned(),
    ]
}

/// Why the verdict is what it is, in a sentence or two.
pub(crate) fn reason(comparison: &Comparison<'_>) -> String {
    let deciding = comparison.changes().filter(|change| change.decides && change.verdict == comparison.verdict);
    let mut titles: Vec<&str> = Vec::new();
    for title in deciding.map(|change| change.metric.title) {
        titles.extend((!titles.contains(&title)).then_some(title));
    }
    let (titles, threshold) = (titles.join(", "), trimmed(comparison.rules.threshold * 100.0, 2));
    let untested = if comparison.rules.is_tested { "" } else { " Noise was not tested for." };
    match comparison.verdict {
        Verdict::Regressed if titles.is_empty() => "Data was lost in a run that is not in the table.".to_owned(),
        Verdict::Regressed => format!("Worse, with a threshold of {threshold}%: {titles}.{untested}"),
        Verdict::Improved => {
            format!("Better, with a threshold of {threshold}%: {titles}. Nothing that decides is worse.{untested}")
        }
        Verdict::Unchanged => format!("Within {threshold}%: {titles}.{untested}"),
        Verdict::Inconclusive if titles.is_empty() => comparison.advice().unwrap_or_default(),
        Verdict::Inconclusive => {
            format!("Not settled at a threshold of {threshold}%: {titles}. {}", comparison.advice().unwrap_or_default())
        }
    }
}

/// Names the recovery times that are worse and were not asked to decide.
pub(crate) fn ungated_regressions(comparison: &Comparison<'_>) -> Option<String> {
    let times = comparison.changes().filter(|change| change.metric.unit == Unit::Milliseconds);
    let worse = times.filter(|change| change.verdict == Verdict::Regressed && !change.decides);
    let titles = Vec::from_iter(worse.map(|change| change.metric.title).collect::<std::collections::BTreeSet<_>>());
    (!titles.is_empty()).then(|| format!("Worse, but deciding only if --gate names it: {}.", titles.join(", ")))
}

/// How to read a scenario's rows.
pub(crate) fn recovery_note(pair: &Pair<'_>) -> Option<String> {
    pair.base.iter().chain(&pair.new).all(|run| run.scenario_name().is_some()).then(|| {
        format!(
            "outage, new-leader and catch-up are the worst of a run's steps, and a change within {RECOVERY_FLOOR_MS} ms \
             counts as none. A step's figures are medians over runs."
        )
    })
}

/// What follows the tables, before any warning.
fn footnotes(comparison: &Comparison<'_>) -> impl Iterator<Item = String> {
    [FOOTNOTE.to_owned()].into_iter().chain(comparison.pairs.iter().find_map(recovery_note))
}

/// A side's label where its runs agree on one, and how many they are.
pub(crate) fn side_name(side: &str, runs: &[&Record]) -> String {
    let label = runs.first().and_then(|first| first.label.as_deref()).filter(|label| *label != side);
    let label = label.filter(|label| runs.iter().all(|run| run.label.as_deref() == Some(label)));
    let (label, count) = (label.map(|label| label.strip_suffix(&format!(" {side}")).unwrap_or(label)), count_of(runs));
    label.map_or(format!("{side} ({count})"), |label| format!("{side} {label} ({count})"))
}

fn count_of(runs: &[&Record]) -> String {
    format!("{} run{}", runs.len(), if runs.len() == 1 { "" } else { "s" })
}

fn warning_text(warning: &Warning) -> String {
    format!("warning [{}]: {}", warning.code, warning.message)
}

/// A pair is named for its new side. This gives ` in leader-kill` if the base ran that scenario instead.
pub(crate) fn other_scenario_of_base(pair: &Pair<'_>) -> String {
    let [base, new] = [&pair.base, &pair.new].map(|runs| runs.first().and_then(|run| run.scenario_name()));
    base.filter(|_| base != new).map_or(String::new(), |name| format!(" in {name}"))
}

pub(crate) fn pair_title(pair: &Pair<'_>) -> String {
    let (base, new) = (side_name("base", &pair.base), side_name("new", &pair.new));
    format!("{}: {base}{} against {new}", pair.workload, other_scenario_of_base(pair))
}

/// The first column is set to the left, and the others to the right.
pub(crate) fn aligned<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let rest: String = row.iter().zip(widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        format!("{:<1$}{rest}\n", row[0], widths[0])
    };
    rows.iter().map(line).collect()
}

/// The verdict is last, where the eye and `tail` look.
pub fn comparison_text(comparison: &Comparison<'_>) -> String {
    let table = |pair: &Pair<'_>| {
        let title: Vec<_> =
            [pair_title(pair)].into_iter().chain(targets_line(pair)).map(|line| one_line(&line)).collect();
        let mut text = format!("{}\n\n{}\n", title.join("\n"), aligned(HEADINGS, pair.changes.iter().map(cells)));
        if let Some(explanation) = &pair.explanation {
            text += &(wrapped(&explanation.text, WIDTH).join("\n") + "\n\n");
        }
        let mut rows = Vec::new();
        for step in step_rows(pair) {
            rows.push(step.heading);
            rows.extend(step.figures.into_iter().map(|[name, base, new]| [format!("   {name}"), base, new]));
        }
        if !rows.is_empty() {
            text += &(aligned(STEP_HEADINGS, rows.into_iter()) + "\n");
        }
        for sentence in reported_bounds(pair) {
            text += &(wrapped(&sentence, WIDTH).join("\n") + "\n\n");
        }
        text
    };
    let warnings = comparison.warnings.iter().map(warning_text);
    let verdict = format!("Verdict: {}. {}", comparison.verdict.as_str(), reason(comparison));
    let notes: Vec<_> = footnotes(comparison)
        .chain(warnings)
        .chain(ungated_regressions(comparison))
        .chain([verdict])
        .map(|note| wrapped(&note, WIDTH + 2).join("\n"))
        .collect();
    format!("{}{}\n", comparison.pairs.iter().map(table).collect::<String>(), notes.join("\n\n"))
}

/// Text that Markdown shows as it is. `@`, `#` and `:` would otherwise become links on a pull request.
fn literal(text: &str) -> String {
    let escape = |letter: char| match letter {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '@' => "@&#8203;".to_owned(),
        _ if "\\`*_{}[]#|~!$".contains(letter) => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    one_line(text).chars().map(escape).collect::<String>().replace("://", "\\://")
}

fn steps_markdown(pair: &Pair<'_>) -> String {
    let mut text = String::new();
    for step in step_rows(pair) {
        let [title, base, new] = step.heading.map(|cell| literal(&cell));
        text += &format!("| **{}** | {base} | {new} |\n", title.trim_end());
        text.extend(step.figures.iter().map(|row| format!("| {} |\n", row.join(" | "))));
    }
    if !text.is_empty() {
        text = format!("| {} |\n|:--|--:|--:|\n{text}\n", STEP_HEADINGS.join(" | "));
    }
    text.extend(reported_bounds(pair).iter().map(|sentence| literal(sentence) + "\n\n"));
    text
}

pub fn comparison_markdown(comparison: &Comparison<'_>) -> String {
    let mut text = format!("## Verdict: {}\n\n{}\n\n", comparison.verdict.as_str(), literal(&reason(comparison)));
    text.extend(ungated_regressions(comparison).map(|sentence| literal(&sentence) + "\n\n"));
    for warning in &comparison.warnings {
        text += &format!("> **Warning:** {}\n\n", literal(&warning.message));
    }
    for pair in &comparison.pairs {
        text += &format!("### {}\n\n", literal(&pair_title(pair)));
        text.extend(targets_line(pair).map(|line| literal(&line) + "\n\n"));
        text += &format!("| {} |\n|:--|--:|--:|--:|--:|:--|\n", HEADINGS.join(" | "));
        for change in &pair.changes {
            let mut cells = cells(change).map(|cell| literal(&cell));
            if change.verdict == Verdict::Regressed {
                cells[5] = format!("**{}**", cells[5]);
            }
            text += &format!("| {} |\n", cells.join(" | "));
        }
        text += "\n";
        text.extend(pair.explanation.iter().map(|explanation| literal(&explanation.text) + "\n\n"));
        text += &steps_markdown(pair);
    }
    text + &footnotes(comparison).map(|note| literal(&note)).collect::<Vec<_>>().join("\n\n") + "\n"
}

fn spread_table(runs: &[&Record]) -> String {
    let rows = METRICS.iter().filter_map(|metric| {
        let values = || runs.iter().filter_map(|run| metric.value(run));
        let (typical, least, most) = (metric.typical(runs)?, values().reduce(f64::min)?, values().reduce(f64::max)?);
        let range =
            Some((most - least) / typical * 100.0).filter(|range| range.is_finite() && metric.unit != Unit::Count);
        let [typical, least, most] = [typical, least, most].map(|value| figure(metric.unit, Some(value)));
        Some([
            metric.title.to_owned(),
            typical,
            least,
            most,
            range.map_or("-".to_owned(), |range| format!("{range:.1}%")),
        ])
    });
    match runs {
        [_] => aligned(["Metric", "Value"], rows.map(|[title, value, ..]| [title, value])),
        _ => aligned(["Metric", "Typical", "Least", "Most", "Range"], rows),
    }
}

/// All of one run's diagnosis, and of several runs the first cause of each.
fn diagnoses(runs: &[&Record]) -> Option<String> {
    let first =
        |run: &&Record| Some(format!("{}: {}", run.name, run.whole.as_ref()?.diagnosis.as_ref()?.first()?.summary()));
    let texts = match runs {
        [run] => crate::diagnosis::paragraphs(run.whole.as_ref()?),
        _ => runs.iter().filter_map(first).collect(),
    };
    (!texts.is_empty()).then(|| texts.iter().map(|text| wrapped(text, WIDTH).join("\n") + "\n").collect())
}

/// What the runs of each workload, label and place came to. Incomplete ones stand apart.
pub fn summary_text(records: &[Record]) -> String {
    let (groups, mut parts) = (by_workload(records), Vec::new());
    for (group, is_incomplete) in groups.iter().flat_map(|group| [(group, false), (group, true)]) {
        let chosen: Vec<_> = group.runs.iter().copied().filter(|run| run.is_incomplete == is_incomplete).collect();
        for Series { name, runs } in series_of(&chosen) {
            let remarks = [
                (is_incomplete, ", incomplete"),
                (runs.iter().any(|run| run.unsent > Some(0)), ", latencies are lower bounds"),
            ];
            let remarks: String = remarks.iter().filter(|(holds, _)| *holds).map(|(_, remark)| *remark).collect();
            let title = format!("{}: {name} ({}{remarks})", group.name(&groups), count_of(&runs));
            parts.push(format!("{}\n\n{}", one_line(&title), spread_table(&runs)));
            parts.extend(diagnoses(&runs));
            let steps = Some(crate::steps::spread(&runs)).filter(|rows| !rows.is_empty());
            parts.extend(steps.map(|rows| aligned(["Step", "Median", "Least", "Most"], rows.into_iter())));
        }
    }
    let all: Vec<_> = records.iter().collect();
    parts.extend(
        [caveats(&all), own_warnings(&all)]
            .iter()
            .flatten()
            .map(|warning| wrapped(&warning_text(warning), WIDTH).join("\n") + "\n"),
    );
    parts.join("\n")
}
