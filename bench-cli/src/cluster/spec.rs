//! The local cluster that a run or a scenario asks for.

use std::path::PathBuf;

use super::security::{AUTHORIZER, Security};
use super::{Kind, builtin, kafka};
use crate::failure::Outcome;

/// Dedicated controllers count up from here, and brokers from 1.
pub(super) const FIRST_CONTROLLER_ID: i32 = 101;
/// The setting that bounds what a node stores.
pub(super) const DISK_BUDGET: &str = "log.dir.max.bytes";

pub(super) const PROTOCOL_MAP: &str = "listener.security.protocol.map";

/// What a node is added as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A node of the same kind as the voters.
    Controller,
    /// A broker that never votes.
    Broker,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Spec {
    pub(crate) brokers: u16,
    /// 0 makes every broker a controller too.
    pub(crate) controllers: u16,
    /// For every node. Of two values for one name, the later holds.
    pub(crate) settings: Vec<(String, String)>,
    /// Another build of our broker.
    pub(crate) bin: Option<PathBuf>,
    /// `None` is our broker.
    pub(crate) kafka: Option<kafka::Options>,
    pub(crate) security: Option<Security>,
    /// The replicas of the run's topics, over all brokers, if there is a run.
    pub(crate) replicas: Option<u64>,
    /// Nodes that a scenario adds later, in that order.
    pub(crate) spares: Vec<Role>,
    /// A scenario will cut nodes off from the others.
    pub(crate) can_be_cut: bool,
}

impl Spec {
    pub(crate) fn kind(&self) -> Kind {
        if self.kafka.is_some() { Kind::Kafka } else { Kind::Builtin }
    }

    /// Refuses bad settings before any node starts.
    pub(crate) fn check(&self) -> Outcome {
        if self.kafka.is_some() { kafka::check_settings(self) } else { builtin::check_settings(self) }
    }

    /// Finds the software, and fetches it if need be.
    pub(crate) fn install(&self) -> Outcome {
        self.kafka.iter().try_for_each(|options| options.install().map(drop))
    }

    /// Each node's id and whether it is a controller: the brokers, the dedicated controllers, and then the spares.
    pub(super) fn members(&self) -> Vec<(i32, bool)> {
        let (mut broker_ids, mut controller_ids) = (1.., FIRST_CONTROLLER_ID..);
        let is_mixed = self.controllers == 0;
        let brokers = std::iter::repeat_n(if is_mixed { Role::Controller } else { Role::Broker }, self.brokers.into());
        let controllers = std::iter::repeat_n(Role::Controller, self.controllers.into());
        let member = |role| {
            let ids = if role == Role::Controller && !is_mixed { &mut controller_ids } else { &mut broker_ids };
            Some((ids.next()?, role == Role::Controller))
        };
        brokers.chain(controllers).chain(self.spares.iter().copied()).filter_map(member).collect()
    }

    pub(crate) fn ids(&self) -> Vec<i32> {
        self.members().into_iter().map(|(id, _)| id).collect()
    }

    /// Adds a setting that the user's own overrides.
    pub(crate) fn default_to(&mut self, name: &str, value: impl ToString) {
        self.settings.insert(0, (name.to_owned(), value.to_string()));
    }

    /// For ACLs. Clients without a login may still do everything.
    pub(crate) fn add_authorizer(&mut self) {
        self.default_to(AUTHORIZER.0, AUTHORIZER.1);
        if self.security.is_none() {
            self.default_to("super.users", "User:ANONYMOUS");
        }
    }

    /// The name of the listener at each broker's Kafka port, which is that of its protocol.
    pub(super) fn client_listener(&self) -> &'static str {
        self.security.as_ref().map_or("PLAINTEXT", |security| security.protocol.name())
    }

    /// Each `NAME:PROTOCOL` that the user's map adds.
    pub(super) fn further_listeners(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = [self.client_listener(), "CONTROLLER", "INTERNAL", "METRICS"];
        let pairs = self.setting(PROTOCOL_MAP).unwrap_or_default().split(',').filter_map(|pair| pair.split_once(':'));
        let pairs = pairs.map(|(name, protocol)| (name.trim(), protocol.trim()));
        pairs.filter(move |(name, _)| !own.iter().any(|own| own.eq_ignore_ascii_case(name)))
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        Some(&self.settings.iter().rfind(|(given, _)| given == name)?.1)
    }

    pub(crate) fn number(&self, name: &str) -> Option<u64> {
        self.setting(name)?.replace('_', "").parse().ok()
    }

    /// Shares `cluster_bytes` among the brokers, unless the user has set a limit. Gives what each may store.
    pub(crate) fn limit_disk(&mut self, cluster_bytes: u64) -> u64 {
        self.default_to(DISK_BUDGET, cluster_bytes / u64::from(self.brokers));
        self.number(DISK_BUDGET).unwrap_or(u64::MAX)
    }
}
