//! Tells the user what a scenario is about to do to their own cluster.

use std::collections::BTreeMap;

use super::Scenario;
use super::cluster_view::ClusterView;
use super::definition::Scope;
use super::step::{Action, NodeSelector, Step};
use crate::cluster::Kind;
use crate::failure::Outcome;

struct Announcer<'a> {
    scenario: &'a Scenario,
    view: ClusterView<'a>,
    hosts: &'a BTreeMap<i32, String>,
}

impl Announcer<'_> {
    fn named(&self, id: i32) -> String {
        match self.hosts.get(&id).filter(|host| !host.is_empty()) {
            Some(host) => format!("node {id} on {host}"),
            None => format!("node {id}"),
        }
    }

    async fn nodes_of(&self, step: &Step) -> Outcome<String> {
        let every = || Vec::from_iter(self.hosts.keys().map(|id| self.named(*id))).join(", ");
        let (mut taken, mut words) = (Vec::new(), Vec::new());
        for selector in &step.selectors {
            words.push(match *selector {
                NodeSelector::Id(id) => self.named(id),
                NodeSelector::Same => "the nodes of the step before".to_owned(),
                NodeSelector::All => format!("ALL NODES AT ONCE: {}", every()),
                NodeSelector::Each => format!("each node in turn: {}", every()),
                role => {
                    let id = self.view.holder(role, &taken).await.ok_or_else(|| {
                        let remedy = "Name the node by its id. Each role but `partition-leader` and `coordinator` needs a cluster that \
                                      answers `chronik-bench quorum describe`.";
                        self.scenario.mistake(step.line, format!("no node has the role `{role}`"), remedy)
                    })?;
                    taken.push(id);
                    format!("the {role}, which is now {}", self.named(id))
                }
            });
        }
        Ok(if words.is_empty() { "what the steps before have left that way".to_owned() } else { words.join(", and ") })
    }

    async fn line_of(&self, step: &Step) -> Outcome<Option<String>> {
        let (name, churn, topics) = (step.action.name(), step.churn_on_kafka, self.view.topics.join("`, `"));
        Ok(Some(match (step.action, step.lacks_on(Kind::External)) {
            (Action::Wait, _) => return Ok(None),
            (_, Some(why)) => format!("skip `{name}`: {why}"),
            (Action::Reassign, _) => format!("move the replicas of `{topics}` until they are even, for good"),
            (Action::ElectPreferred, _) => format!("elect the preferred leaders of `{topics}`"),
            (Action::Consumer(_), _) => format!("{name}, among the run's own"),
            (Action::Churn, _) => {
                let amount = churn.operations.map_or("for a time".to_owned(), |count| format!("{count} times"));
                let verb = if churn.keeps { "create" } else { "create or delete" };
                let what = match churn.kind {
                    chronik_results::MetadataKind::Topic => format!("a topic of {} partitions", churn.partitions),
                    kind => format!("{} that nothing uses", kind.things()),
                };
                format!("{verb} {what}, {amount}; all are deleted at the end")
            }
            _ => {
                self.scenario.check_ids(step, &Vec::from_iter(self.hosts.keys().copied()))?;
                format!("{name} {}", self.nodes_of(step).await?)
            }
        }))
    }
}

/// Fails if a step names a node or a role that the cluster does not have.
pub(super) async fn text(scenario: &Scenario, view: ClusterView<'_>, hosts: &BTreeMap<i32, String>) -> Outcome<String> {
    let (announcer, mut text) = (Announcer { scenario, view, hosts }, "This will be done to the cluster:\n".to_owned());
    for step in &scenario.steps {
        text.extend(announcer.line_of(step).await?.map(|line| format!("  line {}: {line}\n", step.line)));
    }
    if scenario.settings.iter().any(|setting| setting.scope != Scope::Any) {
        text += "The file's [cluster] does not apply: the cluster keeps its nodes and settings.\n";
    }
    Ok(text + "However the run ends, paused nodes are resumed, cut ones healed, and stopped ones started.")
}
