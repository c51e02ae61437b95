//! Which kind of group the consumers join, and what each record costs them.

use std::time::Duration;

use chronik_results::{GroupProtocol, Mode};

use super::client_settings::Client;
use super::flags::{ASSIGNORS, LoadFlags};
use super::resolve::refuse_if;
use crate::driver::rdkafka::is_foreign_to;
use crate::failure::Outcome;
use crate::plan::{Assignor, DriverKind, Plan};
use crate::values::choice;

pub(super) const STRATEGY: &str = "partition.assignment.strategy";
pub(super) const POLL_RECORDS: &str = "max.poll.records";
const MAX_DELAY: Duration = Duration::from_secs(60);

/// The first of a list, which is the one that a group of equals chooses. Java names its classes.
pub(super) fn parse_strategy(list: &str) -> Option<Assignor> {
    let name = list.split(',').next()?.rsplit('.').next()?.trim();
    choice(name.trim_end_matches("Assignor"), &ASSIGNORS).ok()
}

fn suits(assignor: Assignor, protocol: GroupProtocol) -> bool {
    match protocol {
        GroupProtocol::Classic => assignor != Assignor::Uniform,
        GroupProtocol::Consumer => matches!(assignor, Assignor::Uniform | Assignor::Range),
        _ => false,
    }
}

impl LoadFlags {
    fn has_consumers(&self) -> bool {
        matches!(
            (self.mode, self.validate),
            (Some(Mode::Consume | Mode::RoundTrip), _) | (None | Some(Mode::Produce), true)
        )
    }

    /// The one that was asked for, in whatever way.
    pub(super) fn protocol(&self) -> Option<GroupProtocol> {
        let of_assignor =
            |assignor| if assignor == Assignor::Uniform { GroupProtocol::Consumer } else { GroupProtocol::Classic };
        let needed = self.implied.needs_group.then_some(GroupProtocol::Classic);
        let applies = self.has_consumers() && !self.assign;
        let of_settings = self.implied.group_protocol.filter(|_| applies);
        self.group_protocol.or(of_settings).or(self.assignor.map(of_assignor)).or(needed.filter(|_| applies))
    }

    /// That of the client settings, if the consumers join a group that can have it.
    fn implied_assignor(&self) -> Option<Assignor> {
        let protocol =
            self.protocol().or((self.driver != Some(DriverKind::Native)).then_some(GroupProtocol::Classic))?;
        self.implied.assignor.filter(|assignor| self.has_consumers() && !self.assign && suits(*assignor, protocol))
    }

    /// Leaves out, with a warning, the client settings that this kind of group cannot have. Call once the driver is known.
    pub(super) fn suit_settings_to_group(&self, client: &mut Client) {
        if self.implied.assignor.is_some() && self.implied_assignor().is_none() && self.has_consumers() {
            client.ignore(STRATEGY, "The consumers join no group that has it; see --group-protocol and --assignor.");
        }
        if self.protocol() != Some(GroupProtocol::Share) {
            client.leave_out(
                |name| name == POLL_RECORDS,
                "Records are taken one by one; `fetch.max.bytes` bounds a fetch.",
            );
        }
        if let Some(protocol) = self.protocol() {
            let why = format!("Under the group protocol `{}`, the brokers decide that.", protocol.as_str());
            client.leave_out(|name| is_foreign_to(protocol, name), &why);
        }
    }

    /// Call once the transactions are known.
    pub(super) fn resolve_group(&self, plan: &mut Plan) -> Outcome {
        let (protocol, delay) = (self.protocol(), self.consumer_delay.unwrap_or_default());
        refuse_if(
            !self.has_consumers() && (protocol.is_some() || !delay.is_zero()),
            "--group-protocol, --assignor and --consumer-delay are for a run that reads",
            "Add --mode round-trip, or --mode consume.",
        )?;
        refuse_if(
            self.assign && protocol.is_some(),
            "--assign reads without a group, and --group-protocol or --assignor asks for one",
            "Give one or the other.",
        )?;
        if let Some((assignor, protocol)) = self.assignor.zip(protocol) {
            refuse_if(
                !suits(assignor, protocol),
                format_args!(
                    "--assignor {} does not go with the group protocol `{}`",
                    assignor.name(),
                    protocol.as_str()
                ),
                "`classic` has range, roundrobin and cooperative-sticky, and `consumer` has uniform and range.",
            )?;
        }
        refuse_if(delay > MAX_DELAY, "--consumer-delay is over the limit of a minute", "Give a time such as 1ms.")?;
        plan.consumers.protocol = protocol;
        plan.consumers.assignor = self.assignor.or(self.implied_assignor());
        plan.consumers.delay = delay;
        if protocol.is_some() && plan.mode == Mode::Consume {
            plan.clients.driver = DriverKind::Rdkafka;
        }
        refuse_if(
            plan.has_share_group() && plan.producers.transactions.is_some(),
            "a share group reads uncommitted unless the brokers are told otherwise, so transactions cannot be checked in one",
            "Give --group-protocol consumer, or leave out the transactions.",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strategy_is_read_in_javas_words_and_in_librdkafkas() {
        let java = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor, org.apache.kafka.clients.consumer.RangeAssignor";
        assert_eq!([java, "cooperative-sticky"].map(parse_strategy), [Some(Assignor::CooperativeSticky); 2]);
        assert_eq!(
            ["roundrobin,range", "a.b.StickyAssignor", ""].map(parse_strategy),
            [Some(Assignor::RoundRobin), None, None]
        );
    }
}
