//! Byte-rate quotas, and which of them applies to a client. The types are stored by position.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum QuotaKind {
    Produce,
    Fetch,
}

impl QuotaKind {
    pub(crate) const BOTH: [Self; 2] = [Self::Produce, Self::Fetch];

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum EntityName {
    /// Each that has no quota of its own.
    Default,
    Named(Arc<str>),
}

/// At least one of the two is there.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct QuotaEntity {
    pub(crate) user: Option<EntityName>,
    pub(crate) client_id: Option<EntityName>,
}

/// Bytes a second, on each broker.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Quotas(pub(super) OrdMap<(QuotaEntity, QuotaKind), u64>);

impl Quotas {
    /// An entity's quotas are next to each other.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, QuotaKind, u64)> {
        self.0.iter().map(|((entity, kind), rate)| (entity, *kind, *rate))
    }

    /// The most specific rate, in Kafka's order, and who shares it: all clients of a user, if it names no client id.
    pub(crate) fn of(&self, user: &Arc<str>, client_id: &Arc<str>, kind: QuotaKind) -> Option<(QuotaEntity, u64)> {
        if self.0.is_empty() {
            return None;
        }
        let choices = |name: &Arc<str>| [Some(EntityName::Named(Arc::clone(name))), Some(EntityName::Default), None];
        let (users, client_ids) = (choices(user), choices(client_id));
        let mut pairs = users.iter().flat_map(|user| client_ids.iter().map(move |client_id| (user, client_id)));
        pairs.find_map(|(user, client_id)| {
            let rate = self.0.get(&(QuotaEntity { user: user.clone(), client_id: client_id.clone() }, kind))?;
            let (user, client_id) =
                (user.as_ref().and(users[0].clone()), client_id.as_ref().and(client_ids[0].clone()));
            Some((QuotaEntity { user, client_id }, *rate))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entity((user, client_id): (&str, &str)) -> QuotaEntity {
        let name = |name| match name {
            "" => None,
            "default" => Some(EntityName::Default),
            name => Some(EntityName::Named(name.into())),
        };
        QuotaEntity { user: name(user), client_id: name(client_id) }
    }

    #[test]
    fn the_most_specific_quota_holds_and_a_default_is_not_shared() {
        let levels = [
            (("al", "app"), ("al", "app")),
            (("al", "default"), ("al", "app")),
            (("al", ""), ("al", "")),
            (("default", "app"), ("al", "app")),
            (("default", "default"), ("al", "app")),
            (("default", ""), ("al", "")),
            (("", "app"), ("", "app")),
            (("", "default"), ("", "app")),
        ];
        let mut quotas = Quotas::default();
        quotas.0.insert((entity(("bo", "")), QuotaKind::Fetch), 99);
        for (rate, (level, shared_by)) in (1..).zip(levels.into_iter().rev()) {
            quotas.0.insert((entity(level), QuotaKind::Fetch), rate);
            assert_eq!(quotas.of(&"al".into(), &"app".into(), QuotaKind::Fetch), Some((entity(shared_by), rate)));
        }
        assert_eq!(quotas.of(&"al".into(), &"app".into(), QuotaKind::Produce), None);
    }
}
