//! The settings of a topic or a broker as clients are told them: each value, and where it comes from.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use super::Broker;
use crate::config::{Side, TOPIC_DEFAULTS, is_dynamic, is_sensitive};
use crate::metadata::{ALL_BROKERS, Image, Operation, Refusal};
use crate::metrics::ADDRESSES_SETTING;
use crate::security::{Permissions, Resource};

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;

/// Kafka's codes, from the strongest to the weakest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicDefault = 3,
    File = 4,
    Default = 5,
}

pub(super) struct Setting {
    pub(super) name: String,
    pub(super) is_read_only: bool,
    /// Each place that has a value, with its name there. The first holds.
    pub(super) synonyms: Vec<(String, String, Source)>,
}

impl Setting {
    pub(super) fn value(&self) -> Option<(&str, Source)> {
        self.synonyms.first().map(|(_, value, source)| (value.as_str(), *source))
    }
}

/// Of a request that describes or alters the settings of that resource.
pub(super) fn check_access(
    permissions: &Permissions<'_>,
    operation: Operation,
    kind: i8,
    name: &str,
) -> Result<(), Refusal> {
    match kind {
        TOPIC => Ok(permissions.check(operation, Resource::Topic(name))?),
        BROKER => Ok(permissions.check(operation, Resource::Cluster)?),
        _ => Err(Refusal::new(ResponseError::InvalidRequest, "only topics and brokers have settings")),
    }
}

fn places_on_broker(broker: &Broker, image: &Image, name: &str) -> Vec<(String, String, Source)> {
    let (given, default) = broker.config.settings.values(name);
    let places = [
        (image.broker_config(broker.config.node_id, name), Source::DynamicBroker),
        (image.broker_config(ALL_BROKERS, name), Source::DynamicDefault),
        (given, Source::File),
        (default, Source::Default),
    ];
    let shown = |value: &str| if is_sensitive(name) { String::new() } else { value.to_owned() };
    places.into_iter().filter_map(|(value, source)| Some((name.to_owned(), shown(value?), source))).collect()
}

/// `own` are the topic's own settings.
pub(super) fn of_topic(broker: &Broker, image: &Image, own: &BTreeMap<String, String>) -> Vec<Setting> {
    let throttled = Side::BOTH.map(|side| (side.replicas_setting(), String::new()));
    let (defaults, mut settings) = (broker.replicas.topic_defaults(image), Vec::new());
    let in_force = defaults.stored(own).describe().into_iter().map(|(_, value)| Some(value)).chain([None, None]);
    for ((name, default), in_force) in defaults.describe().into_iter().chain(throttled).zip(in_force) {
        let own =
            own.get(name).map(|given| (name.to_owned(), in_force.unwrap_or_else(|| given.clone()), Source::Topic));
        let on_broker = TOPIC_DEFAULTS.iter().find(|(_, on_topic)| *on_topic == name);
        let mut inherited =
            on_broker.map(|(on_broker, _)| places_on_broker(broker, image, on_broker)).unwrap_or_default();
        // In the form that it has on a topic, also where it comes from a setting in another unit.
        match inherited.first_mut() {
            Some((_, value, _)) => *value = default,
            None => inherited.push((name.to_owned(), default, Source::Default)),
        }
        inherited.retain(|(_, value, _)| on_broker.is_none() || !value.is_empty());
        settings.push(Setting {
            name: name.to_owned(),
            is_read_only: false,
            synonyms: own.into_iter().chain(inherited).collect(),
        });
    }
    settings
}

pub(super) fn of_all_brokers(image: &Image) -> Vec<Setting> {
    let setting = |(name, value): (&String, &String)| Setting {
        name: name.clone(),
        is_read_only: false,
        synonyms: vec![(name.clone(), value.clone(), Source::DynamicDefault)],
    };
    image.broker_configs(ALL_BROKERS).map(setting).collect()
}

pub(super) fn of_this_broker(broker: &Broker, image: &Image) -> Vec<Setting> {
    let dynamic = [broker.config.node_id, ALL_BROKERS].into_iter().flat_map(|id| image.broker_configs(id));
    let names: BTreeSet<_> = broker.config.settings.names().chain(dynamic.map(|(name, _)| name.as_str())).collect();
    let settings = names.into_iter().map(|name| Setting {
        name: name.to_owned(),
        is_read_only: !is_dynamic(name),
        synonyms: places_on_broker(broker, image, name),
    });
    let addresses: Vec<_> =
        image.nodes().map(|node| format!("{}@{}", node.registration.id, node.registration.metrics)).collect();
    let synonyms = vec![(ADDRESSES_SETTING.to_owned(), addresses.join(","), Source::File)];
    settings.chain([Setting { name: ADDRESSES_SETTING.to_owned(), is_read_only: true, synonyms }]).collect()
}
