//! TOML as a tree in which every value is text and knows its line, and whose words are matched as people
//! type them.

use std::fmt::Display;
use std::ops::Range;

use toml_edit::{Document, Item, TableLike, Value};

use crate::values;

/// What is wrong, where, and what to do.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ParseError {
    pub(super) line: usize,
    pub(super) cause: String,
    pub(super) remedy: String,
}

pub(super) type Parsed<T> = Result<T, ParseError>;

/// The least likeness, of 2, at which a word is suggested.
const NEAR: f64 = 0.7;

/// A word without its letter case and the marks between its parts.
pub(super) fn plain(word: &str) -> String {
    word.to_lowercase().replace(['-', '_', ' '], "")
}

/// The known word that `word` may be a slip for.
pub(super) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |known: &&str| {
        let (known, word) = (plain(known), plain(word));
        strsim::normalized_damerau_levenshtein(&known, &word) + strsim::sorensen_dice(&known, &word)
    };
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|best| likeness(best) >= NEAR)
}

/// The start of a remedy, or nothing.
pub(super) fn hint(nearest: Option<&str>) -> String {
    nearest.map_or_else(String::new, |word| format!("The nearest is `{word}`. "))
}

#[derive(Debug)]
enum Content {
    Text(String),
    List(Vec<Entry>),
    Table(Vec<Entry>),
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) line: usize,
    content: Content,
}

/// Where each line starts.
struct Lines(Vec<usize>);

impl Lines {
    fn of(&self, span: Option<Range<usize>>) -> Option<usize> {
        span.map(|span| self.0.partition_point(|start| *start <= span.start))
    }

    fn table(&self, key: &str, line: usize, table: &dyn TableLike) -> Entry {
        let entries = table.iter().map(|(key, item)| {
            let line = self.of(table.key(key).and_then(|key| key.span())).unwrap_or(line);
            match item {
                Item::Value(value) => self.value(key, line, value),
                Item::Table(table) => self.table(key, line, table),
                Item::ArrayOfTables(tables) => {
                    let items =
                        tables.iter().map(|table| self.table(key, self.of(table.span()).unwrap_or(line), table));
                    Entry { key: key.to_owned(), line, content: Content::List(items.collect()) }
                }
                Item::None => Entry { key: key.to_owned(), line, content: Content::Table(Vec::new()) },
            }
        });
        Entry { key: key.to_owned(), line, content: Content::Table(entries.collect()) }
    }

    fn value(&self, key: &str, line: usize, value: &Value) -> Entry {
        let line = self.of(value.span()).unwrap_or(line);
        let content = match value {
            Value::InlineTable(table) => return self.table(key, line, table),
            Value::Array(items) => Content::List(items.iter().map(|item| self.value(key, line, item)).collect()),
            Value::String(text) => Content::Text(text.value().trim().to_owned()),
            Value::Integer(number) => Content::Text(number.value().to_string()),
            Value::Float(number) => Content::Text(number.value().to_string()),
            Value::Boolean(flag) => Content::Text(flag.value().to_string()),
            Value::Datetime(time) => Content::Text(time.value().to_string()),
        };
        Entry { key: key.to_owned(), line, content }
    }
}

pub(super) fn parse(text: &str) -> Parsed<Entry> {
    let lines = Lines([0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect());
    match Document::parse(text) {
        Ok(document) => Ok(lines.table("the file", 1, document.as_table())),
        Err(error) => Err(ParseError {
            line: lines.of(error.span()).unwrap_or(1),
            cause: format!("this is not TOML: {}", error.message().trim().replace('\n', "; ")),
            remedy: "Words and times go in straight quotes, as in at = \"5s\", and each step begins with [[step]]."
                .into(),
        }),
    }
}

impl Entry {
    pub(super) fn count_up_to(&self, most: u64) -> Parsed<u64> {
        let within = |count: &u64| (1..=most).contains(count);
        self.read(|text| values::count(text).ok().filter(within).ok_or(format!("give a whole number from 1 to {most}")))
    }

    /// The choice that this text names. Each has its name, and other spellings after a `|`.
    pub(super) fn one_of<T: Copy, const N: usize>(&self, choices: &[(&str, T); N], what: &str) -> Parsed<T> {
        let name = self.pick(self.text()?, &choices.map(|(names, _)| names), what)?;
        Ok(choices.iter().find(|(names, _)| names.split('|').next() == Some(name)).expect("it was picked from these").1)
    }

    pub(super) fn mistake(&self, cause: impl Display, remedy: impl Display) -> ParseError {
        ParseError { line: self.line, cause: cause.to_string(), remedy: remedy.to_string() }
    }

    pub(super) fn text(&self) -> Parsed<&str> {
        match &self.content {
            Content::Text(text) => Ok(text),
            _ => Err(self.mistake(format_args!("`{}` takes one value", self.key), "Give a word or a number.")),
        }
    }

    /// The value, through one of the parsers that flags use.
    pub(super) fn read<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Parsed<T> {
        let text = self.text()?;
        parse(text).map_err(|why| self.mistake(format_args!("`{}` cannot be `{text}`", self.key), why))
    }

    /// One value counts as a list of one.
    pub(super) fn items(&self) -> &[Self] {
        if let Content::List(items) = &self.content { items } else { std::slice::from_ref(self) }
    }

    fn entries(&self) -> Parsed<&[Self]> {
        match &self.content {
            Content::Table(entries) => Ok(entries),
            _ => Err(self.mistake(
                format_args!("`{}` takes a table", self.key),
                format_args!("Write [{0}] above its lines, or {0} = {{ name = value }}.", self.key),
            )),
        }
    }

    /// Which of `known` a word is. Each of those may list other spellings after a `|`.
    pub(super) fn pick<'k>(&self, word: &str, known: &[&'k str], what: &str) -> Parsed<&'k str> {
        let first = |names: &&'k str| names.split('|').next().unwrap_or_default();
        let found = known.iter().find(|names| names.split('|').any(|name| plain(name) == plain(word)));
        found.map(first).ok_or_else(|| {
            let close = nearest(word, known.iter().flat_map(|names| names.split('|')));
            let close = known.iter().find(|names| names.split('|').any(|name| Some(name) == close)).map(first);
            let all = known.iter().map(first).collect::<Vec<_>>().join(", ");
            self.mistake(format_args!("`{word}` is not {what}"), format_args!("{}There are: {all}.", hint(close)))
        })
    }

    /// A table's entries, each under the known key that it spells.
    pub(super) fn fields<'k>(&self, known: &[&'k str], what: &str) -> Parsed<Vec<(&'k str, &Self)>> {
        let mut fields: Vec<(&str, &Self)> = Vec::new();
        for entry in self.entries()? {
            let key = entry.pick(&entry.key, known, what)?;
            let earlier = fields.iter().find(|(other, _)| *other == key && key != "step");
            if let Some((_, earlier)) = earlier {
                return Err(entry.mistake(format_args!("`{key}` is given on line {} too", earlier.line), "Keep one."));
            }
            fields.push((key, entry));
        }
        Ok(fields)
    }

    /// A table's values under their dotted keys, which TOML reads as tables within tables.
    pub(super) fn leaves(&self) -> Parsed<Vec<(String, &Self)>> {
        let mut leaves = Vec::new();
        for entry in self.entries()? {
            match entry.content {
                Content::Table(_) => {
                    leaves
                        .extend(entry.leaves()?.into_iter().map(|(key, leaf)| (format!("{}.{key}", entry.key), leaf)));
                }
                _ => leaves.push((entry.key.clone(), entry)),
            }
        }
        Ok(leaves)
    }
}
