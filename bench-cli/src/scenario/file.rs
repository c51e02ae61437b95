//! Where a scenario's text comes from: the binary, or a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::toml_tree::{hint, nearest, plain};
use crate::failure::{Failure, Outcome};

const MAX_FILE_BYTES: u64 = 256 << 20;

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),*] };
}

pub(crate) const BUILT_IN: [(&str, &str); 11] = built_in![
    "leader-kill",
    "leader-pause",
    "network-partition",
    "rolling-restart",
    "unclean-shutdown",
    "snapshot-storm",
    "lagging-follower",
    "scale-quorum",
    "scale-brokers",
    "coordinator-kill",
    "rebalance"
];

#[derive(Debug)]
pub(crate) struct ScenarioFile {
    /// A built-in scenario's name, or the path as it was given.
    pub(crate) name: String,
    pub(crate) text: String,
}

impl ScenarioFile {
    pub(super) fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|(name, _)| *name == self.name)
    }

    /// A built-in name wins over a file of that name, which `./` reaches.
    pub(crate) fn find(name: &str) -> Outcome<Self> {
        if let Some((name, text)) = BUILT_IN.iter().find(|(known, _)| plain(known) == plain(name)) {
            return Ok(Self { name: (*name).to_owned(), text: (*text).to_owned() });
        }
        let unreadable = |why: &dyn std::fmt::Display| {
            Failure::bad_input(
                format!("cannot read {name}: {why}"),
                "Give a TOML file, or a name from `scenario list`.",
            )
        };
        if !Path::new(name).exists() {
            let nearest = nearest(name, BUILT_IN.iter().map(|(name, _)| *name));
            return Err(Failure::bad_input(
                format!("`{name}` is neither a built-in scenario nor a file"),
                format!("{}`scenario list` names them all.", hint(nearest)),
            ));
        }
        let mut bytes = Vec::new();
        File::open(name)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(&error))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(unreadable(&"it is over the limit of 256 MiB for an input file"));
        }
        // A byte-order mark names the encoding.
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        if text.contains('\0') {
            return Err(unreadable(&"it is not text, or is UTF-16 without a byte-order mark"));
        }
        Ok(Self { name: name.to_owned(), text })
    }
}
