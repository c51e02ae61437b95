//! Where each local Kafka node listens, and where the others find it.

use std::collections::{BTreeMap, BTreeSet};

use super::settings::{self, OWN_LISTENERS, Settings};
use crate::cluster::local::{NodeLayout, Relays, Route, Site, free_port, loopback};
use crate::failure::Outcome;

pub(super) const CONTROLLER: &str = OWN_LISTENERS[1];
const PLAINTEXT: &str = OWN_LISTENERS[0];
const INTERNAL: &str = OWN_LISTENERS[2];

pub(super) struct Listeners {
    /// Each node's, by name and port.
    ports: BTreeMap<i32, Vec<(String, u16)>>,
    pub(super) relays: Option<Relays>,
}

/// A node cannot dial each peer at an address of its own, so all share one relay to each port.
fn route_to(id: i32, name: &str, port: u16) -> Option<Route> {
    [CONTROLLER, INTERNAL].contains(&name).then_some(Route { from: None, to: id, port })
}

impl Listeners {
    pub(super) fn new(site: &Site) -> Outcome<Self> {
        let laid_out = |node: &NodeLayout| node.kafka_port.into_iter().chain([node.internal_port, node.metrics_port]);
        let (mut taken, mut ports) = (BTreeSet::from_iter(site.nodes.iter().flat_map(laid_out)), BTreeMap::new());
        for node in &site.nodes {
            let mut own = Vec::from_iter(node.kafka_port.map(|port| (PLAINTEXT.to_owned(), port)));
            own.extend(node.is_voter.then(|| (CONTROLLER.to_owned(), node.internal_port)));
            let further = settings::further_listeners(&site.spec).map(|(name, _)| name);
            for name in further.chain(site.spec.can_be_cut.then_some(INTERNAL)).filter(|_| node.kafka_port.is_some()) {
                own.push((name.to_owned(), free_port(&mut taken)?));
            }
            ports.insert(node.id, own);
        }
        let routes =
            ports.iter().flat_map(|(id, own)| own.iter().filter_map(|(name, port)| route_to(*id, name, *port)));
        let relays = site.spec.can_be_cut.then(|| Relays::start(routes.collect())).transpose()?;
        Ok(Self { ports, relays })
    }

    fn advertised_port(&self, id: i32, name: &str, port: u16) -> u16 {
        self.relays.as_ref().zip(route_to(id, name, port)).map_or(port, |(relays, route)| relays.port(route))
    }

    /// The port at which other nodes reach a controller.
    pub(super) fn controller_port(&self, node: &NodeLayout) -> u16 {
        self.advertised_port(node.id, CONTROLLER, node.internal_port)
    }

    /// Those that the user's settings added, by name and address.
    pub(super) fn further(&self, id: i32) -> Vec<(String, String)> {
        let further =
            self.ports.get(&id).into_iter().flatten().filter(|(name, _)| !OWN_LISTENERS.contains(&name.as_str()));
        further.map(|(name, port)| (name.clone(), loopback(*port))).collect()
    }

    pub(super) fn settings(&self, site: &Site, node: &NodeLayout) -> Settings {
        let list = |port_of: &dyn Fn(&str, u16) -> u16| {
            let each =
                self.ports[&node.id].iter().map(|(name, port)| format!("{name}://{}", loopback(port_of(name, *port))));
            Vec::from_iter(each).join(",")
        };
        let address = |voter: &NodeLayout| loopback(self.controller_port(voter));
        let (quorum_setting, voters): (_, Vec<_>) = if settings::has_static_quorum(&site.spec) {
            let voters = site.founders().iter().filter(|node| node.is_voter);
            ("controller.quorum.voters", voters.map(|voter| format!("{}@{}", voter.id, address(voter))).collect())
        } else {
            // With the spares, because a broker looks for a new leader only among these.
            (
                "controller.quorum.bootstrap.servers",
                site.nodes.iter().filter(|node| node.is_voter).map(address).collect(),
            )
        };
        let mut settings = vec![
            ("listeners", list(&|_, port| port)),
            ("advertised.listeners", list(&|name, port| self.advertised_port(node.id, name, port))),
            ("controller.listener.names", CONTROLLER.to_owned()),
            (quorum_setting, voters.join(",")),
        ];
        settings.extend(self.relays.as_ref().map(|_| ("inter.broker.listener.name", INTERNAL.to_owned())));
        settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
