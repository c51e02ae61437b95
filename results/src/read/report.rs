//! A saved terminal report: ours, or that of chronik-bench 0.1.

use super::table::{CODECS, MODES, variant};
use super::{Found, ParseError, damaged, number};
use crate::{Origin, PERCENTILES, Record};

const TITLE: &str = "Chronik Benchmark Results";

fn record(report: &str) -> Result<Record, ParseError> {
    let line =
        |label: &str| report.lines().rev().find_map(|line| Some(line.split_once(&format!(" {label}:"))?.1.trim()));
    let figure = |label| number(line(label)?.split_whitespace().next()?.trim_end_matches('s'), '.');
    let count = |label| figure(label).map(|count| count as u64);
    let cut = || damaged("it is truncated: the report lacks some of its lines");
    let mode = line("Mode").and_then(|mode| variant(mode, &MODES)).ok_or_else(cut)?;
    line("max").filter(|rest| rest.ends_with("ms)") || rest.ends_with("observed")).ok_or_else(cut)?;

    let mut record = Record::new(if line("Elections").is_some() { Origin::Ours } else { Origin::Original }, mode);
    (record.messages, record.failed, record.unsent) = (count("Messages"), count("Failed"), count("Unsent"));
    (record.elections, record.snapshots) = (count("Elections"), count("Snapshots"));
    (record.duration_s, record.mib_per_sec) = (figure("Duration"), figure("Bandwidth"));
    record.msg_per_sec = Some(figure("Message rate").ok_or_else(cut)?);
    record.latency_us = PERCENTILES.map(|(label, _)| figure(label).filter(|_| figure("max") > Some(0.0)));
    record.is_incomplete = line("Duration").is_some_and(|rest| rest.contains("incomplete"));
    record.label = line("Label").map(str::to_owned);
    if let Some(scenario) = line("Scenario") {
        record.set("scenario", scenario);
    }
    if let Some(software) = line("Software") {
        record.settings.insert("target.software".to_owned(), software.to_owned());
    }
    let found = |kind| {
        line("Integrity")?.split(", ").find_map(|part| number(part.trim_end_matches(',').strip_suffix(kind)?, '.'))
    };
    record.lost = found("lost").zip(found("corrupt")).map(|(lost, corrupt)| (lost + corrupt) as u64);
    count("Concurrency").into_iter().for_each(|count| record.set("concurrency", count));
    if let Some(client) = line("Driver").filter(|client| !client.is_empty()) {
        let (driver, like) = client.split_once(", like ").unzip();
        record.set("driver", driver.unwrap_or(client));
        if let Some(like) = like {
            record.set("like", like);
        }
    }
    let code = |line: &str| Some(line.split_once("║ [")?.1.split_once(']')?.0.to_owned());
    record.warning_codes = report.lines().filter_map(code).collect();
    line("Compression")
        .and_then(|codec| variant(codec, &CODECS))
        .into_iter()
        .for_each(|codec| record.set("compression", format_args!("{codec:?}")));
    Ok(record)
}

pub(super) fn read(text: &str) -> Found {
    // A script may have kept only the last lines.
    if !text.contains(TITLE) && text.contains("║ Message rate:") {
        return Ok(vec![record(text)?]);
    }
    text.split(TITLE).skip(1).map(record).collect()
}
