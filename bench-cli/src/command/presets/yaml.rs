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

impl<'a> Document<'a> {
    pub(super) fn parse(path: &'a Path, text: String) -> Outcome<Self> {
        let remedy = "Give `key: value` on each line, each key once, with spaces to indent.";
        match serde_saphyr::from_str(&text) {
            Ok(Value::Object(entries)) => Ok(Self { path, text, entries }),
            Ok(_) => Err(Failure::bad_input(format!("{} holds no keys and values", path.display()), remedy)),
            // The parser's own message quotes the file, which may hold a password.
            Err(error) => {
                let line = error.location().map_or_else(String::new, |at| format!(", line {}", at.line()));
                Err(Failure::bad_input(format!("{}{line}: this is not YAML that can be read", path.display()), remedy))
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
