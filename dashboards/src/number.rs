//! Numbers and text as people read them.

use chronik_results::compare::Unit;

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (place, digit) in digits.chars().enumerate() {
        if place > 0 && (digits.len() - place).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A latency in the unit that suits it.
pub fn latency_text(micros: u64) -> String {
    match micros {
        0..1000 => format!("{micros} μs"),
        1000..1_000_000 => format!("{:.2} ms", micros as f64 / 1e3),
        _ => format!("{:.2} s", micros as f64 / 1e6),
    }
}

/// A number with at most `decimals` places, and no zeros at its end.
pub(crate) fn trimmed(value: f64, decimals: usize) -> String {
    let text = format!("{:.decimals$}", value.abs());
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (whole, fraction) = (whole.parse().map_or(whole.to_owned(), grouped), fraction.trim_end_matches('0'));
    let sign = if value < 0.0 && (whole != "0" || !fraction.is_empty()) { "-" } else { "" };
    format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." })
}

/// A figure with its unit, to the precision that results have. A dash is what was not observed.
pub(crate) fn figure(unit: Unit, value: Option<f64>) -> String {
    match (unit, value) {
        (_, None) => "-".to_owned(),
        (Unit::MessagesPerSecond, Some(rate)) => format!("{} msg/s", trimmed(rate, if rate < 100.0 { 2 } else { 0 })),
        (Unit::Microseconds, Some(micros)) if micros < 999.5 => format!("{} μs", trimmed(micros, 0)),
        (Unit::Microseconds, Some(micros)) => format!("{} ms", trimmed(micros / 1e3, 3)),
        (Unit::Milliseconds, Some(millis)) => format!("{} ms", trimmed(millis, if millis < 100.0 { 1 } else { 0 })),
        (_, Some(count)) => trimmed(count, 2),
    }
}

/// A user's text, unable to start a line of its own or to steer a terminal.
pub(crate) fn one_line(text: &str) -> String {
    text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

/// Lines of at most `width`, of which all but the first are indented.
pub(crate) fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in one_line(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + 1 + word.chars().count() <= width => line.extend([" ", word]),
            Some(_) => lines.push(format!("  {word}")),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_in_threes() {
        assert_eq!([0, 999, 1000, 1_234_567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
    }

    #[test]
    fn a_figure_keeps_the_precision_of_its_result() {
        let figures = [790.0, 8727.0, 1_521_927.0, 20_000.0].map(|micros| figure(Unit::Microseconds, Some(micros)));
        assert_eq!(figures, ["790 μs", "8.727 ms", "1,521.927 ms", "20 ms"]);
        assert_eq!([trimmed(-0.01, 1), trimmed(-2.5, 1), figure(Unit::Count, None)], ["0", "-2.5", "-"]);
    }

    #[test]
    fn a_latency_takes_the_unit_that_suits_it() {
        assert_eq!([999, 1500, 2_220_031].map(latency_text), ["999 μs", "1.50 ms", "2.22 s"]);
    }
}
