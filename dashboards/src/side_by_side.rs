//! One scenario on two targets: what each side is called, and their steps and bounds in shared rows.

use chronik_results::compare::Pair;
use chronik_results::{Record, Software, Step, TargetKind};

use crate::number::{one_line, trimmed};
use crate::steps::{Measure, measures, median, skip_text};

/// What the brokers ran, or else where they were.
pub(crate) fn target_name(runs: &[&Record]) -> Option<String> {
    let name = |run: &&Record| {
        let external =
            run.whole.as_ref().map(|whole| &whole.target).filter(|target| target.kind == TargetKind::External);
        run.software.as_ref().map(Software::title).or(external.map(|target| target.bootstrap_servers.clone()))
    };
    let names: std::collections::BTreeSet<_> = runs.iter().filter_map(name).collect();
    (!names.is_empty()).then(|| Vec::from_iter(names).join(" or "))
}

/// Such as `Base: chronik-bench 0.2.0. New: Apache Kafka 4.4.0, warmed for 40 s.` Two plain runs of our own
/// broker need none.
pub(crate) fn targets_line(pair: &Pair<'_>) -> Option<String> {
    let is_telling = |run: &&Record| run.scenario().is_some() || run.software.as_ref().is_some_and(|it| !it.is_ours());
    pair.base.iter().chain(&pair.new).any(is_telling).then_some(())?;
    let sentence = |(side, runs): (&str, &[&Record])| {
        let warmed = median(runs.iter().filter_map(|run| run.whole.as_ref()?.target.warmed_s));
        let warmed = warmed.map(|seconds| format!(", warmed for {} s", trimmed(seconds, 1)));
        Some(format!("{side}: {}{}.", target_name(runs)?, warmed.unwrap_or_default()))
    };
    let sentences: Vec<_> =
        [("Base", &pair.base[..]), ("New", &pair.new[..])].into_iter().filter_map(sentence).collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// The run that stands for a side: the one with the median outage.
pub(crate) fn typical_run<'a>(runs: &[&'a Record]) -> Option<&'a Record> {
    let mut played: Vec<_> = runs.iter().copied().filter(|run| run.scenario().is_some()).collect();
    played.sort_by(|a, b| a.recovery.outage_ms.unwrap_or(0.0).total_cmp(&b.recovery.outage_ms.unwrap_or(0.0)));
    played.get(played.len() / 2).copied()
}

/// An action, and how many steps with it came before. Nodes and times differ from run to run.
pub(crate) type StepKey<'a> = (&'a str, usize);

pub(crate) fn keyed_steps(run: &Record) -> impl Iterator<Item = (StepKey<'_>, &Step)> {
    let steps = run.scenario().map_or(&[][..], |scenario| &scenario.steps);
    steps.iter().enumerate().map(|(index, step)| {
        let before = steps[..index].iter().filter(|earlier| earlier.action == step.action).count();
        ((step.action.as_str(), before), step)
    })
}

/// The steps of both runs, each once, in their order.
pub(crate) fn step_order<'a>([base, new]: [&'a Record; 2]) -> Vec<StepKey<'a>> {
    let (mut keys, mut next): (Vec<_>, _) = (keyed_steps(base).map(|(key, _)| key).collect(), 0);
    for (key, _) in keyed_steps(new) {
        match keys.iter().position(|known| *known == key) {
            Some(place) => next = place + 1,
            None => {
                keys.insert(next, key);
                next += 1;
            }
        }
    }
    keys
}

fn find<'a>(run: &'a Record, wanted: StepKey<'_>) -> Option<&'a Step> {
    keyed_steps(run).find(|(key, _)| *key == wanted).map(|(_, step)| step)
}

/// Each row is a title, the base's cell and the new side's.
pub(crate) struct StepRows {
    /// When the step came in the typical run, and to which nodes.
    pub(crate) heading: [String; 3],
    /// Medians over runs, of what either side observed.
    pub(crate) figures: Vec<[String; 3]>,
}

fn occasion(step: Option<&Step>) -> String {
    let Some(step) = step else { return "not taken".to_owned() };
    let nodes = step.title().split_off(step.action.len());
    skip_text(step)
        .unwrap_or_else(|| format!("at {:.1} s{}{nodes}", step.at_s, if nodes.is_empty() { "" } else { "," }))
}

/// Empty unless both sides have a scenario's steps.
pub(crate) fn step_rows(pair: &Pair<'_>) -> Vec<StepRows> {
    let Some((base, new)) = typical_run(&pair.base).zip(typical_run(&pair.new)) else { return Vec::new() };
    let rows = |(key, number): (StepKey<'_>, usize)| {
        let row = |(name, value, text): &Measure| {
            let medians =
                [&pair.base, &pair.new].map(|runs| median(runs.iter().filter_map(|run| value(find(run, key)?))));
            medians[0].or(medians[1])?;
            let [base, new] = medians.map(|median| median.map_or("-".to_owned(), text));
            Some([(*name).to_owned(), base, new])
        };
        let heading = [format!("{number}. {}", key.0), occasion(find(base, key)), occasion(find(new, key))];
        StepRows {
            heading: heading.map(|cell| one_line(&cell)),
            figures: measures().filter_map(|measure| row(&measure)).collect(),
        }
    };
    step_order([base, new]).into_iter().zip(1..).map(rows).collect()
}

/// Of each side's typical run, in sentences.
pub(crate) fn reported_bounds(pair: &Pair<'_>) -> Vec<String> {
    let sides = [("base", &pair.base), ("new", &pair.new)];
    let sentence = |(side, runs): (&str, &Vec<&Record>)| {
        let bounds = &typical_run(runs)?.scenario()?.reported;
        let bounds: Vec<_> = bounds
            .iter()
            .map(|bound| format!("{} ({}, {})", bound.expected, bound.found, crate::steps::reported_text(bound)))
            .collect();
        let target = target_name(runs).map_or(format!("the {side} side"), |name| format!("{name} ({side})"));
        (!bounds.is_empty()).then(|| format!("Bounds that decide nothing on {target}: {}.", bounds.join("; ")))
    };
    sides.into_iter().filter_map(sentence).collect()
}
