//! Finds the consumer groups of other applications that a run would disturb. It only reads.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use chronik_client::{Client, Error};
use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};

use super::{COMMIT_MARK, ControlClient};

/// So many groups are described with one request.
const GROUPS_AT_ONCE: usize = 100;
/// Requests for offsets that one coordinator has at a time, which bounds the load on it.
const REQUESTS_AT_ONCE: usize = 8;

/// What others have in one group. Members and offsets of this program are left out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct GroupUse {
    pub(crate) members: usize,
    /// Each topic that a member reads or that has an offset, and whether a member reads it now.
    pub(crate) topics: BTreeMap<String, bool>,
}

#[derive(Debug, Default)]
pub(crate) struct GroupSearch {
    pub(crate) groups: BTreeMap<String, GroupUse>,
    /// The time ran out, or a broker failed, before every group had been looked at.
    pub(crate) is_cut_short: bool,
}

/// Returns within `timeout`. `rank` orders the groups, lowest first, and leaves one out with `None`. A cluster
/// lists only the groups that the login may describe.
pub(crate) fn search_groups(
    control: &ControlClient,
    timeout: Duration,
    rank: impl Fn(&str) -> Option<u8>,
) -> GroupSearch {
    let (client, found) = (&control.client, RefCell::default());
    let searched = control.wait_for(timeout, async {
        let brokers = client.metadata(Some(&[])).await?.brokers;
        let each = join_all(brokers.values().map(|address| search_broker(client, address, &rank, &found))).await;
        each.into_iter().find(|one| one.as_ref().is_err_and(Error::is_retriable)).unwrap_or(Ok(()))
    });
    GroupSearch { groups: found.into_inner(), is_cut_short: searched.is_err() }
}

async fn search_broker(
    client: &Client,
    coordinator: &str,
    rank: impl Fn(&str) -> Option<u8>,
    found: &RefCell<BTreeMap<String, GroupUse>>,
) -> Result<(), Error> {
    let mut groups = client.list_groups(coordinator).await?;
    groups.retain(|id| rank(id).is_some());
    groups.sort_by_cached_key(|id| rank(id));
    for some in groups.chunks(GROUPS_AT_ONCE) {
        for member in client.group_members(coordinator, some).await? {
            if member.client_id != COMMIT_MARK {
                let mut found = found.borrow_mut();
                let used = found.entry(member.group).or_default();
                used.members += 1;
                used.topics.extend(member.topics.into_iter().map(|topic| (topic, true)));
            }
        }
        let note_offsets = async |group: &String| {
            let offsets = match client.group_offsets(coordinator, group).await {
                Err(error) if !error.is_retriable() => Vec::new(),
                offsets => offsets?,
            };
            for one in offsets.into_iter().filter(|one| one.offset >= 0 && one.metadata != COMMIT_MARK) {
                found.borrow_mut().entry(group.clone()).or_default().topics.entry(one.topic).or_default();
            }
            Ok::<_, Error>(())
        };
        let each = stream::iter(some).map(&note_offsets).buffer_unordered(REQUESTS_AT_ONCE).collect::<Vec<_>>().await;
        each.into_iter().try_for_each(|noted| noted)?;
    }
    Ok(())
}
