//! Access control lists, and what they say of a request. The rules are those of Kafka's `StandardAuthorizer`.
//!
//! These types are stored by position: only add variants, at the end.

use std::cmp::Ordering;
use std::sync::Arc;

use equivalent::{Comparable, Equivalent};
use imbl::OrdSet;
use serde::{Deserialize, Serialize};

const WILDCARD: &str = "*";
const ANY_USER: &str = "User:*";

/// An enum whose values are Kafka's codes.
macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal,)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub(crate) enum $name { $($variant = $code,)* }

        impl $name {
            pub(crate) fn from_code(code: i8) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|known| *known as i8 == code)
            }
        }
    };
}

coded!(ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7, });
coded!(PatternType { Literal = 3, Prefixed = 4, });
coded!(Permission { Deny = 2, Allow = 3, });
coded!(Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
});

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Acl {
    pub(crate) resource_type: ResourceType,
    pub(crate) pattern_type: PatternType,
    pub(crate) name: String,
    pub(crate) principal: String,
    pub(crate) host: String,
    pub(crate) operation: Operation,
    pub(crate) permission: Permission,
}

impl Acl {
    /// Whoever may read, write, delete or alter a thing may also describe it. A denial implies nothing.
    fn covers(&self, wanted: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        self.operation == All || self.operation == wanted || (is_implied && self.permission == Permission::Allow)
    }

    pub(crate) fn applies_to(&self, name: &str) -> bool {
        match self.pattern_type {
            PatternType::Literal => self.name == name || self.name == WILDCARD,
            PatternType::Prefixed => name.starts_with(&self.name),
        }
    }

    pub(crate) fn pattern(&self) -> Pattern<'_> {
        (self.resource_type, self.pattern_type, &self.name)
    }

    fn is_for(&self, who: Subject<'_>) -> bool {
        [who.principal, ANY_USER].contains(&&*self.principal) && [who.host, WILDCARD].contains(&&*self.host)
    }
}

/// Who asks, and from where.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) principal: &'a str,
    pub(crate) host: &'a str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Allowed,
    Denied,
    /// No ACL names the resource, for anyone.
    NoAcls,
}

type Pattern<'a> = (ResourceType, PatternType, &'a str);

/// A place between two ACLs, in their order.
enum Gap<'a> {
    /// With a principal and a host.
    Before(Pattern<'a>, &'a str, &'a str),
    After(Pattern<'a>),
}

impl Equivalent<Arc<Acl>> for Gap<'_> {
    fn equivalent(&self, _: &Arc<Acl>) -> bool {
        false
    }
}

impl Comparable<Arc<Acl>> for Gap<'_> {
    fn compare(&self, acl: &Arc<Acl>) -> Ordering {
        match *self {
            Self::Before(pattern, principal, host) => {
                (pattern, principal, host).cmp(&(acl.pattern(), &acl.principal, &acl.host)).then(Ordering::Less)
            }
            Self::After(pattern) => pattern.cmp(&acl.pattern()).then(Ordering::Greater),
        }
    }
}

/// Sorted by resource, principal and host, so that a check costs a few searches however many there are.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Acls(pub(super) OrdSet<Arc<Acl>>);

impl Acls {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Acl>> {
        self.0.iter()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn of_pattern<'a>(&'a self, pattern: Pattern<'a>) -> impl Iterator<Item = &'a Arc<Acl>> {
        self.0.range(Gap::Before(pattern, "", "")..).take_while(move |acl| acl.pattern() == pattern)
    }

    /// The last name of that kind that does not sort after the pattern's.
    fn last_name(&self, pattern: Pattern<'_>) -> Option<&str> {
        let acl = self.0.get_prev(&Gap::After(pattern))?;
        ((acl.resource_type, acl.pattern_type) == (pattern.0, pattern.1)).then_some(&acl.name)
    }

    /// The patterns that have ACLs, and that a resource matches.
    fn patterns_of<'a>(&'a self, kind: ResourceType, name: &'a str) -> impl Iterator<Item = Pattern<'a>> {
        let literals = [name, WILDCARD].map(|name| (kind, PatternType::Literal, name));
        // Any shorter prefix is also a prefix of what the name shares with its nearest neighbour.
        let mut rest = name;
        let prefixes = std::iter::from_fn(move || {
            while !rest.is_empty() {
                let nearest = self.last_name((kind, PatternType::Prefixed, rest))?;
                let shared = nearest.bytes().zip(rest.bytes()).take_while(|(one, other)| one == other).count();
                let is_prefix = shared == nearest.len();
                rest = &rest[..rest.floor_char_boundary(shared.saturating_sub(is_prefix.into()))];
                if is_prefix {
                    return Some((kind, PatternType::Prefixed, nearest));
                }
            }
            None
        });
        literals.into_iter().filter(|pattern| self.last_name(*pattern) == Some(pattern.2)).chain(prefixes)
    }

    pub(crate) fn judge(&self, who: Subject<'_>, operation: Operation, kind: ResourceType, name: &str) -> Verdict {
        let mut verdict = Verdict::NoAcls;
        for pattern in self.patterns_of(kind, name) {
            if verdict == Verdict::NoAcls {
                verdict = Verdict::Denied;
            }
            for (principal, host) in [who.principal, ANY_USER].into_iter().flat_map(|p| [(p, who.host), (p, WILDCARD)])
            {
                let is_theirs =
                    |acl: &&Arc<Acl>| (acl.pattern(), &*acl.principal, &*acl.host) == (pattern, principal, host);
                let first = Gap::Before(pattern, principal, host);
                // A search is cheaper than an iterator, and most of the four find nothing.
                if self.0.get_next(&first).filter(is_theirs).is_none() {
                    continue;
                }
                for acl in self.0.range(first..).take_while(is_theirs).filter(|acl| acl.covers(operation)) {
                    match acl.permission {
                        Permission::Deny => return Verdict::Denied,
                        Permission::Allow => verdict = Verdict::Allowed,
                    }
                }
            }
        }
        verdict
    }

    /// Whether an ACL allows the operation on some resource of that kind, and no denial takes all of that back.
    pub(crate) fn allow_any(&self, who: Subject<'_>, operation: Operation, kind: ResourceType) -> bool {
        let is_relevant = |acl: &&Arc<Acl>| acl.resource_type == kind && acl.is_for(who) && acl.covers(operation);
        self.iter().filter(is_relevant).filter(|acl| acl.permission == Permission::Allow).any(|acl| {
            // No topic has this letter, so the name stands for all that have the prefix.
            let suffix = if acl.pattern_type == PatternType::Prefixed { "\0" } else { "" };
            self.judge(who, operation, kind, &format!("{}{suffix}", acl.name)) == Verdict::Allowed
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::Operation::*;
    use super::PatternType::*;
    use super::Permission::*;
    use super::*;

    const AL: Subject<'static> = Subject { principal: "User:al", host: "127.0.0.1" };

    fn acls(rules: &[(Permission, Operation, PatternType, &str)]) -> Acls {
        let acl = |&(permission, operation, pattern_type, name): &(_, _, _, &str)| {
            let (name, principal, host) = (name.to_owned(), AL.principal.to_owned(), WILDCARD.to_owned());
            Arc::new(Acl {
                resource_type: ResourceType::Topic,
                pattern_type,
                name,
                principal,
                host,
                operation,
                permission,
            })
        };
        Acls(rules.iter().map(acl).collect())
    }

    #[test]
    fn a_denial_beats_any_grant_and_only_a_grant_implies_describe() {
        let acls =
            acls(&[(Allow, Read, Prefixed, "pay"), (Allow, All, Literal, "pay-1"), (Deny, Read, Prefixed, "pay-")]);
        for (operation, name, expected) in [
            (Read, "payroll", Verdict::Allowed),
            (Describe, "payroll", Verdict::Allowed),
            (Write, "payroll", Verdict::Denied),
            (Read, "pay-1", Verdict::Denied),
            (Write, "pay-1", Verdict::Allowed),
            (Describe, "pay-2", Verdict::Allowed),
            (Read, "pa", Verdict::NoAcls),
        ] {
            assert_eq!(acls.judge(AL, operation, ResourceType::Topic, name), expected, "{operation:?} {name}");
        }
    }

    #[test]
    fn some_topic_may_be_written_unless_a_denial_covers_every_grant() {
        let any = |rules: &[_]| acls(rules).allow_any(AL, Write, ResourceType::Topic);
        assert!(any(&[(Allow, Write, Prefixed, "a"), (Deny, Write, Literal, "a"), (Deny, All, Prefixed, "ab")]));
        assert!(!any(&[(Allow, Write, Prefixed, "ab"), (Deny, Write, Prefixed, "a")]));
        assert!(!any(&[(Allow, Write, Literal, "a"), (Deny, All, Literal, "*")]));
        assert!(!any(&[(Allow, Read, Literal, "a")]));
    }

    fn any_acl() -> impl Strategy<Value = Arc<Acl>> {
        let pattern =
            (select(&[ResourceType::Topic, ResourceType::Group]), select(&[Literal, Prefixed]), "[aéè]{1,4}|\\*");
        let who = (select(&["User:al", "User:bo", ANY_USER]), select(&["127.0.0.1", "10.0.0.1", WILDCARD]));
        let what = (select(&[All, Read, Write, Describe]), select(&[Allow, Allow, Deny]));
        (pattern, who, what).prop_map(
            |((resource_type, pattern_type, name), (principal, host), (operation, permission))| {
                let (principal, host) = (principal.to_owned(), host.to_owned());
                Arc::new(Acl { resource_type, pattern_type, name, principal, host, operation, permission })
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), cases: 1000, ..Default::default() })]

        #[test]
        fn the_searches_agree_with_a_look_at_every_acl(
            all in prop::collection::vec(any_acl(), 0..40), name in "[aéè]{0,5}", operation in select(&[Read, Describe]),
        ) {
            let named: Vec<_> = all.iter().filter(|acl| acl.resource_type == ResourceType::Topic && acl.applies_to(&name)).collect();
            let says = |permission| named.iter().any(|acl| acl.permission == permission && acl.is_for(AL) && acl.covers(operation));
            let expected = match () {
                () if named.is_empty() => Verdict::NoAcls,
                () if says(Allow) && !says(Deny) => Verdict::Allowed,
                () => Verdict::Denied,
            };
            prop_assert_eq!(Acls(all.iter().cloned().collect()).judge(AL, operation, ResourceType::Topic, &name), expected);
        }
    }
}
