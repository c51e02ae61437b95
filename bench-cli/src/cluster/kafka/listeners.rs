//! Where each local Kafka node listens, and where the others find it.

use std::collections::BTreeMap;

use super::settings::{self, CONTROLLER, INTERNAL, Settings};
use crate::cluster::local::{NodeLayout, Relays, Route, Site, free_port, loopback};
use crate::failure::Outcome;

pub(super) struct Listeners {
    /// Each node's, by name and port.
    ports: BTreeMap<i32, Vec<(String, u16)>>,
    pub(super) relays: Option<Relays>,
}

/// A node cannot dial each peer at an address of its own, so all share one relay to each port.
fn route_to(id: i32, name: &str, port: u16) -> Option<Route> {
    [CONTROLLER, INTERNAL].contains(&name).then_some(Route { from: None, to: id, port })
}

/// Otherwise, brokers reach each other as clients do.
fn internal(site: &Site) -> Option<&'static str> {
    (site.spec.can_be_cut || site.spec.security.is_some()).then_some(INTERNAL)
}

impl Listeners {
    pub(super) fn new(site: &Site) -> Outcome<Self> {
        let (mut taken, mut ports) = (site.ports(), BTreeMap::new());
        for node in &site.nodes {
            let mut own = Vec::from_iter(node.kafka_port.map(|port| (site.spec.client_listener().to_owned(), port)));
            own.extend(node.is_voter.then(|| (CONTROLLER.to_owned(), node.internal_port)));
            let further = site.spec.further_listeners().map(|(name, _)| name);
            for name in further.chain(internal(site)).filter(|_| node.kafka_port.is_some()) {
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
    pub(super) fn further(&self, site: &Site, id: i32) -> Vec<(String, String)> {
        let is_further = |name: &str| site.spec.further_listeners().any(|(further, _)| further == name);
        let further = self.ports.get(&id).into_iter().flatten().filter(|(name, _)| is_further(name));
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
        settings.extend(internal(site).map(|name| ("inter.broker.listener.name", name.to_owned())));
        settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
