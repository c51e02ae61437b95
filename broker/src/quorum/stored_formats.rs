//! The metadata log and snapshot of format 2 still open. Formats 1 and 3 are tested with whole data directories,
//! through the binary.

use std::fs;
use std::path::Path;

use super::journal::{Journal, Step};
use super::snapshot;
use super::types::StoredPayload;
use crate::ids::{NodeId, PartitionId, TopicId, Version};
use crate::metadata::{History, Image, Reassignment, Record};

/// What both files of the fixture hold: one record of each kind that format 2 added.
fn records_of_format_2() -> Vec<Record> {
    let partition = PartitionId { topic: TopicId(uuid::Uuid::from_u128(7)), index: 1 };
    let reassignment = Reassignment { original: vec![NodeId(1), NodeId(2)], target: vec![NodeId(4), NodeId(2)] };
    vec![
        Record::Reassignment(partition, Some(reassignment)),
        Record::BrokerConfigs(NodeId(1), [("leader.replication.throttled.rate".into(), "1000".into())].into()),
        Record::BrokerUnregistered(
            NodeId(3),
            History { directory: Some(9), emptied_at: Version(5), left_at: Version(6) },
        ),
    ]
}

#[test]
fn the_files_of_format_2_open_whole() {
    let dir = tempfile::tempdir().unwrap();
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/quorum-v2")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
    }
    let image = snapshot::load(dir.path(), None).unwrap().image;
    assert_eq!(image, Image::restore(image.version, &records_of_format_2()));
    assert_eq!(image.broker_config(NodeId(1), "leader.replication.throttled.rate"), Some("1000"));

    let mut logged = Vec::new();
    let replay = |step| {
        if let Step::Append(_, StoredPayload::Change(change)) = step {
            logged.extend_from_slice(&change.records);
        }
        Ok(())
    };
    Journal::open(dir.path(), replay).unwrap();
    assert_eq!(logged, records_of_format_2());
}
