//! The steps that add a consumer to each of the run's groups, or take one away.

use std::time::Duration;

use tokio::time::sleep;

use super::{Done, Executor, FollowUps, POLL_PERIOD};
use crate::driver::MemberChange;
use crate::scenario::cluster_view::ms_since;
use crate::scenario::step::Action;

/// Kafka allows sessions of a minute under KIP-848, and has 45 s by default.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(120);

impl Executor<'_> {
    /// It has run its course once the members have shared all partitions again.
    pub(super) fn change_members<'s>(&'s self, line: usize, change: MemberChange, follow_ups: &FollowUps<'s>) -> Done {
        let (groups, action) = (self.view.clients.groups, Action::Consumer(change));
        let (number, began) = self.begin(line, action, &[]);
        groups.iter().try_for_each(|group| group.change(change))?;
        self.follow_up(line, follow_ups, async move {
            while let Some(group) = groups.iter().find(|group| !group.is_settled()) {
                if began.elapsed() > SETTLE_TIMEOUT {
                    let (name, id, seconds) = (action.name(), group.id(), SETTLE_TIMEOUT.as_secs());
                    return Err(format!("{name}: group `{id}` did not share its partitions evenly within {seconds} s"));
                }
                sleep(POLL_PERIOD).await;
            }
            self.note(number, |report| report.took_ms = Some(ms_since(began)));
            Ok(())
        });
        Ok(())
    }
}
