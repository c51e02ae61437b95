//! The steps of a scenario: what each can do, and how one is read from its table. `executor/` carries them out.

use std::fmt;
use std::time::Duration;

use chronik_results::MetadataKind;

use super::expectations::{self, Bound};
use super::toml_tree::{Entry, Parsed};
use crate::cluster::{Condition, Kind, NodeAction, Role};
use crate::driver::MemberChange;
use crate::plan::METADATA_KINDS;
use crate::values::{self, switch};

const MAX_CHURN_CONCURRENCY: u64 = 256;
const MAX_PARTITIONS: u64 = 100_000;

const STEP_KEYS: [&str; 7] = ["at", "after", "do|action", "node|nodes", "expect", "throttle", "kafka"];
const CHURN_KEYS: [&str; 7] = ["operations", "for|duration", "rate", "concurrency", "partitions", "keep", "kind"];
const SELECTORS: [(&str, NodeSelector); 9] = [
    ("leader|quorum-leader", NodeSelector::Leader),
    ("follower", NodeSelector::Follower),
    ("newest", NodeSelector::Newest),
    ("partition-leader", NodeSelector::PartitionLeader),
    ("coordinator", NodeSelector::Coordinator),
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
    AddBroker,
    RemoveBroker,
    Reassign,
    ElectPreferred,
    Consumer(MemberChange),
    Churn,
    Wait,
}

impl Action {
    /// Each with its name, and other spellings after a `|`.
    pub(super) const ALL: [(&str, Self); 19] = [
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
        ("add-broker", Self::AddBroker),
        ("remove-broker", Self::RemoveBroker),
        ("reassign", Self::Reassign),
        ("elect-preferred", Self::ElectPreferred),
        ("add-consumer", Self::Consumer(MemberChange::Add)),
        ("stop-consumer", Self::Consumer(MemberChange::Stop)),
        ("kill-consumer", Self::Consumer(MemberChange::Kill)),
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
        !matches!(self, Self::Churn | Self::Wait | Self::Reassign | Self::ElectPreferred | Self::Consumer(_))
    }

    /// What a fault or a recovery does to each of its nodes.
    pub(super) fn node_action(self) -> Option<NodeAction> {
        Some(match self {
            Self::Kill => NodeAction::Kill,
            Self::Stop => NodeAction::Stop,
            Self::Restart => NodeAction::Start,
            Self::Pause => NodeAction::Pause,
            Self::Resume => NodeAction::Resume,
            Self::Cut => NodeAction::Cut,
            Self::Heal => NodeAction::Heal,
            _ => return None,
        })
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
    /// Of the first producer's transactions, or else of the first group.
    Coordinator,
    Broker,
    Same,
    All,
    Each,
}

impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, SELECTORS.iter().find(|(_, selector)| selector == self)) {
            (Self::Id(id), _) => id.fmt(f),
            (_, named) => named.and_then(|(names, _)| names.split('|').next()).unwrap_or_default().fmt(f),
        }
    }
}

/// What a step waits for, from the end of the step before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum After {
    Time(Duration),
    /// Until the cluster has absorbed that step.
    Recovery,
    /// Until the quorum's leader has given up the entries before its newest snapshot.
    Purge,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Churn {
    pub(super) operations: Option<u64>,
    pub(super) duration: Option<Duration>,
    /// 0 is as fast as the cluster goes.
    pub(super) rate: u64,
    pub(super) concurrency: u64,
    pub(super) partitions: u64,
    pub(super) kind: MetadataKind,
    /// They are only created, which grows the image.
    pub(super) keeps: bool,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) line: usize,
    /// From the window's start.
    pub(super) at: Duration,
    pub(super) after: After,
    pub(super) action: Action,
    pub(super) selectors: Vec<NodeSelector>,
    pub(super) churn: Churn,
    /// On any target but our broker.
    pub(super) churn_on_kafka: Churn,
    /// The bytes a second that each broker may copy while partitions move.
    pub(super) throttle: Option<u64>,
    pub(super) bounds: Vec<Bound>,
}

impl Step {
    /// The new node that it needs.
    pub(super) fn spare(&self) -> Option<Role> {
        match self.action {
            Action::AddController if self.selectors.is_empty() => Some(Role::Controller),
            Action::AddBroker => Some(Role::Broker),
            _ => None,
        }
    }

    pub(super) fn needs_group(&self, has_transactions: bool) -> bool {
        matches!(self.action, Action::Consumer(_))
            || (self.selectors.contains(&NodeSelector::Coordinator) && !has_transactions)
    }

    /// Why it is skipped on that kind of cluster, if it is.
    pub(super) fn lacks_on(&self, kind: Kind) -> Option<&'static str> {
        use Action::*;
        match (self.action, kind) {
            (MoveLeader, Kind::Kafka | Kind::External) => Some("Kafka has no request that moves the quorum's leader"),
            (AddController | RemoveController | AddBroker | RemoveBroker, Kind::External) => {
                Some("a node command cannot add or remove a node")
            }
            (Reassign, Kind::External) if self.throttle.is_some() => {
                Some("a throttle would change the settings of brokers that the run did not start")
            }
            _ => None,
        }
    }
}

fn parse_after(entry: &Entry) -> Parsed<After> {
    if entry.text()?.trim_start().starts_with(char::is_alphabetic) {
        return entry
            .one_of(&[("recovery", After::Recovery), ("purge", After::Purge)], "a time, or something to wait for");
    }
    entry.read(values::duration).map(After::Time)
}

fn parse_throttle(text: &str) -> Result<u64, String> {
    let bytes = values::size(text.trim().trim_end_matches("/s"))?;
    if (1..=i64::MAX as u64).contains(&bytes) {
        Ok(bytes)
    } else {
        Err("give the bytes a second, such as 10MiB".to_owned())
    }
}

fn set_churn(churn: &mut Churn, key: &str, entry: &Entry) -> Parsed<()> {
    match key {
        "operations" => churn.operations = Some(entry.count_up_to(1_000_000_000)?),
        "for" => churn.duration = Some(entry.read(values::duration)?),
        "rate" => churn.rate = entry.read(values::count)?,
        "concurrency" => churn.concurrency = entry.count_up_to(MAX_CHURN_CONCURRENCY)?,
        "partitions" => churn.partitions = entry.count_up_to(MAX_PARTITIONS)?,
        "kind" => churn.kind = entry.one_of(&METADATA_KINDS, "a kind of metadata")?,
        _ => churn.keeps = entry.read(switch)?,
    }
    Ok(())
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
    let churn = Churn {
        operations: None,
        duration: None,
        rate: 0,
        concurrency: 16,
        partitions: 1,
        kind: MetadataKind::Topic,
        keeps: false,
    };
    let (line, zero, name) = (table.line, Duration::ZERO, action.name());
    let mut step = Step {
        line,
        at: zero,
        after: After::Time(zero),
        action,
        selectors: Vec::new(),
        churn,
        churn_on_kafka: churn,
        throttle: None,
        bounds: Vec::new(),
    };
    let mut on_kafka = Vec::new();
    for (key, entry) in fields {
        match key {
            "do" => {}
            "at" => step.at = entry.read(values::duration)?,
            "after" => step.after = parse_after(entry)?,
            "node" if !action.takes_nodes() || action == Action::AddBroker => {
                return Err(entry.mistake(format_args!("`{name}` is for no node"), "Remove this line."));
            }
            "node" => step.selectors = entry.items().iter().map(parse_selector).collect::<Parsed<_>>()?,
            "expect" => step.bounds = expectations::of_step(entry, action)?,
            "throttle" if matches!(action, Action::Reassign | Action::RemoveBroker) => {
                step.throttle = Some(entry.read(parse_throttle)?)
            }
            "throttle" => {
                return Err(entry.mistake(
                    format_args!("`{name}` moves no partition, so it takes no `throttle`"),
                    "Remove this line.",
                ));
            }
            _ if action != Action::Churn => {
                return Err(
                    entry.mistake(format_args!("`{key}` is for `churn`, not for `{name}`"), "Remove this line.")
                );
            }
            "kafka" => on_kafka = entry.fields(&CHURN_KEYS, "a key of `churn`")?,
            _ => set_churn(&mut step.churn, key, entry)?,
        }
    }
    step.churn_on_kafka = step.churn;
    on_kafka.into_iter().try_for_each(|(key, entry)| set_churn(&mut step.churn_on_kafka, key, entry))?;
    check(&step).map_err(|(cause, remedy)| table.mistake(cause, remedy)).map(|()| step)
}

fn check(step: &Step) -> Result<(), (String, &'static str)> {
    use Action::*;
    let (name, selectors, churn) = (step.action.name(), &step.selectors[..], step.churn);
    let is_one = matches!(selectors, [] | [_]) && !selectors.contains(&NodeSelector::All);
    let keeps_too_many = |churn: self::Churn| {
        churn.keeps && churn.operations.unwrap_or(u64::MAX).saturating_mul(churn.partitions) > MAX_PARTITIONS
    };
    let (cause, remedy) = match step.action {
        Kill | Stop | Pause | Cut | RemoveController | MoveLeader if selectors.is_empty() => {
            (format!("`{name}` needs a `node`"), "Add a line such as node = \"leader\", or node = 2.")
        }
        _ if selectors.contains(&NodeSelector::Each) && (step.action != Restart || selectors.len() > 1) => {
            ("`each` stands alone, and only with `restart`".to_owned(), "For every node at once, use `all`.")
        }
        AddController | RemoveController | MoveLeader | RemoveBroker if !is_one => {
            (format!("`{name}` is for one node at a time"), "Give each node a step of its own.")
        }
        Churn if churn.operations.is_none() && churn.duration.is_none() => {
            ("`churn` has no end".to_owned(), "Add a line such as operations = 1000, or for = \"5s\".")
        }
        Churn
            if [churn, step.churn_on_kafka].iter().any(|one| one.kind != MetadataKind::Topic && one.partitions > 1) =>
        {
            ("only topics have `partitions`".to_owned(), "Remove that line, or `kind`.")
        }
        Churn if keeps_too_many(churn) || keeps_too_many(step.churn_on_kafka) => (
            "what is kept may pass the limit of 100,000 partitions or other entries".to_owned(),
            "Give fewer `operations`.",
        ),
        _ => return Ok(()),
    };
    Err((cause, remedy))
}
