//! A YAML file of keys and values.

use std::path::Path;

use chronik_results::holds_secret;
use serde_json::{Map, Value};

use crate::failure::{Failure, Outcome};

pub(super) struct Document<'a> {
    path: &'a Path,
    text: String,
    pub(super) entries: Map<String, Value>,
}

/// A byte-order mark names the encoding.
pub(super) fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// Without its letter case, and the marks between its words.
pub(super) fn plain(key: &str) -> String {
    key.to_lowercase().replace(['-', '_', ' '], "")
}

/// A value that is no list or table.
pub(super) fn text_of(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("give one value".to_owned()),
    }
}

/// For a text that is no YAML table. What a copy from a web page or a chat brings along is named, as it is easy to miss.
fn remedy(text: &str) -> String {
    let pasted = text.lines().zip(1..).find_map(|(line, number)| {
        if line.trim_start().starts_with("```") {
            Some(format!("Line {number} is a Markdown code fence: remove the fences, and any text outside them."))
        } else if line.contains('\u{a0}') {
            Some(format!("Line {number} has a no-break space (U+00A0): replace each with an ordinary space."))
        } else {
            None
        }
    });
    let usual = "Give `key: value` on each line, each key once, with spaces to indent.";
    pasted.map_or_else(|| usual.to_owned(), |pasted| format!("{pasted} {usual}"))
}

impl<'a> Document<'a> {
    pub(super) fn parse(path: &'a Path, text: String) -> Outcome<Self> {
        match serde_saphyr::from_str(&text) {
            Ok(Value::Object(entries)) => Ok(Self { path, text, entries }),
            Ok(_) => Err(Failure::bad_input(format!("{} holds no keys and values", path.display()), remedy(&text))),
            // The parser's own message quotes the file, which may hold a password.
            Err(error) => {
                let line = error.location().map_or_else(String::new, |at| format!(", line {}", at.line()));
                let cause = format!("{}{line}: this is not YAML that can be read", path.display());
                Err(Failure::bad_input(cause, remedy(&text)))
            }
        }
    }

    /// The file, with the line of a key.
    pub(super) fn place(&self, key: &str) -> String {
        let has_key =
            |line: &str| line.split(':').next().is_some_and(|word| word.trim_matches([' ', '-', '"', '\'']) == key);
        let line =
            self.text.lines().position(has_key).map_or_else(String::new, |index| format!(", line {}", index + 1));
        format!("{}{line}", self.path.display())
    }

    /// `why` is half a sentence from a parser of values.
    pub(super) fn mistake(&self, key: &str, why: &str) -> Failure {
        let value = self
            .entries
            .get(key)
            .and_then(|value| text_of(value).ok())
            .filter(|value| !value.contains('\n') && !holds_secret(key, value));
        let value = value.map_or("that".to_owned(), |value| format!("`{value}`"));
        Failure::bad_input(
            format!("{}: `{key}` cannot be {value}", self.place(key)),
            why.replacen("give ", "Give ", 1) + ".",
        )
    }
}
