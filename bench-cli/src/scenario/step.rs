//! The steps of a scenario: what each can do, and how one is read from its table. `executor.rs` carries them out.

use std::time::Duration;

use super::expectations::{self, Bound};
use super::toml_tree::{Entry, Parsed};
use crate::cluster::Condition;
use crate::values::{self, switch};

const MAX_CHURN_CONCURRENCY: u64 = 256;
const MAX_PARTITIONS: u64 = 100_000;

const STEP_KEYS: [&str; 5] = ["at", "after", "do|action", "node|nodes", "expect"];
const CHURN_KEYS: [&str; 6] = ["operations", "for|duration", "rate", "concurrency", "partitions", "keep"];
const SELECTORS: [(&str, NodeSelector); 8] = [
    ("leader|quorum-leader", NodeSelector::Leader),
    ("follower", NodeSelector::Follower),
    ("newest", NodeSelector::Newest),
    ("partition-leader", NodeSelector::PartitionLeader),
    ("broker", NodeSelector::Broker),
    ("same", NodeSelector::Same),
    ("all", NodeSelector::All),
    ("each", NodeSelector::Each),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Kill,
    Stop,
    Restart,
    Pause,
    Resume,
    Cut,
    Heal,
    AddController,
    RemoveController,
    MoveLeader,
    Churn,
    Wait,
}

impl Action {
    /// Each with its name, and other spellings after a `|`.
    pub(super) const ALL: [(&str, Self); 12] = [
        ("kill", Self::Kill),
        ("stop", Self::Stop),
        ("restart|start", Self::Restart),
        ("pause", Self::Pause),
        ("resume", Self::Resume),
        ("cut|partition|isolate", Self::Cut),
        ("heal", Self::Heal),
        ("add-controller|add", Self::AddController),
        ("remove-controller|remove", Self::RemoveController),
        ("move-leader", Self::MoveLeader),
        ("churn|churn-metadata", Self::Churn),
        ("wait", Self::Wait),
    ];

    pub(super) fn name(self) -> &'static str {
        Self::ALL
            .iter()
            .find(|(_, action)| *action == self)
            .and_then(|(names, _)| names.split('|').next())
            .unwrap_or("")
    }

    /// The action that a step's report names.
    pub(super) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().map(|(_, action)| action).find(|action| action.name() == name)
    }

    pub(super) fn is_fault(self) -> bool {
        matches!(self, Self::Kill | Self::Stop | Self::Pause | Self::Cut)
    }

    /// Whether it undoes a fault.
    pub(super) fn is_recovery(self) -> bool {
        matches!(self, Self::Restart | Self::Resume | Self::Heal)
    }

    pub(super) fn takes_nodes(self) -> bool {
        !matches!(self, Self::Churn | Self::Wait)
    }

    /// Whether the action would do anything to a node in this condition.
    pub(super) fn applies_to(self, condition: Condition) -> bool {
        match self {
            Self::Kill | Self::Stop => !condition.is_down,
            Self::Pause => !condition.is_down && !condition.is_paused,
            Self::Resume => condition.is_paused,
            Self::Cut => !condition.is_cut,
            Self::Heal => condition.is_cut,
            _ => true,
        }
    }
}

/// Which nodes a step is for. A role is looked up when the step comes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeSelector {
    Id(i32),
    Leader,
    Follower,
    Newest,
    PartitionLeader,
    Broker,
    Same,
    All,
    Each,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Churn {
    pub(super) operations: Option<u64>,
    pub(super) duration: Option<Duration>,
    /// 0 is as fast as the cluster goes.
    pub(super) rate: u64,
    pub(super) concurrency: u64,
    pub(super) partitions: u64,
    /// Topics are only created, which grows the image.
    pub(super) keeps: bool,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) line: usize,
    /// From the window's start.
    pub(super) at: Duration,
    /// From the end of the step before.
    pub(super) after: Duration,
    pub(super) action: Action,
    pub(super) selectors: Vec<NodeSelector>,
    pub(super) churn: Churn,
    pub(super) bounds: Vec<Bound>,
}

fn parse_selector(entry: &Entry) -> Parsed<NodeSelector> {
    if entry.text()?.contains(',') {
        return Err(entry.mistake("this is several nodes in one word", "Give a list, such as node = [1, 2]."));
    }
    entry.text()?.parse().map(NodeSelector::Id).or_else(|_| entry.one_of(&SELECTORS, "a node's id or role"))
}

pub(super) fn parse_step(table: &Entry) -> Parsed<Step> {
    let fields = table.fields(&[&STEP_KEYS[..], &CHURN_KEYS].concat(), "a key of a step")?;
    let action = fields.iter().find(|(key, _)| *key == "do");
    let (_, action) =
        action.ok_or_else(|| table.mistake("this step has no `do`", "Add a line such as do = \"kill\"."))?;
    let action = action.one_of(&Action::ALL, "something that a step can do")?;
    let churn = Churn { operations: None, duration: None, rate: 0, concurrency: 16, partitions: 1, keeps: false };
    let (line, zero, name) = (table.line, Duration::ZERO, action.name());
    let mut step = Step { line, at: zero, after: zero, action, selectors: Vec::new(), churn, bounds: Vec::new() };
    for (key, entry) in fields {
        match key {
            "do" => {}
            "at" => step.at = entry.read(values::duration)?,
            "after" => step.after = entry.read(values::duration)?,
            "node" if !action.takes_nodes() => {
                return Err(entry.mistake(format_args!("`{name}` is for no node"), "Remove this line."));
            }
            "node" => step.selectors = entry.items().iter().map(parse_selector).collect::<Parsed<_>>()?,
            "expect" => step.bounds = expectations::of_step(entry, action)?,
            _ if action != Action::Churn => {
                return Err(
                    entry.mistake(format_args!("`{key}` is for `churn`, not for `{name}`"), "Remove this line.")
                );
            }
            "operations" => step.churn.operations = Some(entry.count_up_to(1_000_000_000)?),
            "for" => step.churn.duration = Some(entry.read(values::duration)?),
            "rate" => step.churn.rate = entry.read(values::count)?,
            "concurrency" => step.churn.concurrency = entry.count_up_to(MAX_CHURN_CONCURRENCY)?,
            "partitions" => step.churn.partitions = entry.count_up_to(MAX_PARTITIONS)?,
            _ => step.churn.keeps = entry.read(switch)?,
        }
    }
    check(&step).map_err(|(cause, remedy)| table.mistake(cause, remedy)).map(|()| step)
}

fn check(step: &Step) -> Result<(), (String, &'static str)> {
    use Action::*;
    let (name, selectors, churn) = (step.action.name(), &step.selectors[..], step.churn);
    let is_one = matches!(selectors, [] | [_]) && !selectors.contains(&NodeSelector::All);
    let kept = churn.operations.unwrap_or(u64::MAX).saturating_mul(churn.partitions);
    let (cause, remedy) = match step.action {
        Kill | Stop | Pause | Cut | RemoveController | MoveLeader if selectors.is_empty() => {
            (format!("`{name}` needs a `node`"), "Add a line such as node = \"leader\", or node = 2.")
        }
        _ if selectors.contains(&NodeSelector::Each) && (step.action != Restart || selectors.len() > 1) => {
            ("`each` stands alone, and only with `restart`".to_owned(), "For every node at once, use `all`.")
        }
        AddController | RemoveController | MoveLeader if !is_one => {
            (format!("`{name}` is for one node at a time"), "Give each node a step of its own.")
        }
        Churn if churn.operations.is_none() && churn.duration.is_none() => {
            ("`churn` has no end".to_owned(), "Add a line such as operations = 1000, or for = \"5s\".")
        }
        Churn if churn.keeps && kept > MAX_PARTITIONS => {
            ("the topics that are kept may pass the limit of 100,000 partitions".to_owned(), "Give fewer `operations`.")
        }
        _ => return Ok(()),
    };
    Err((cause, remedy))
}
