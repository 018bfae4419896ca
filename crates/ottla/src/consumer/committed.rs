//! Reading a group's committed offsets for the application. The consumer's task has no part in it,
//! so it works while the member is joining, and for partitions that it does not have.

use std::sync::Arc;

use super::offset_metadata::OffsetMetadata;
use super::store::{StoredOffset, StoredOffsets};
use crate::cluster::{Cluster, CoordinatorClient, CoordinatorConnection};
use crate::error::{Error, Result};
use crate::group::offsets::{self, OffsetsToFetch};
use crate::types::{Assignment, Gather};

pub(super) async fn read(
    cluster: &Cluster,
    group: &Arc<str>,
    names: &Assignment,
) -> Result<StoredOffsets> {
    let client = CoordinatorClient::of_group(cluster, group.clone());
    let attempt = || client.attempt(|coordinator| fetch(coordinator, group, names));
    cluster.with_retries(&format!("read the offsets of group {group:?}"), attempt).await
}

async fn fetch(
    coordinator: CoordinatorConnection,
    group: &str,
    names: &Assignment,
) -> Result<StoredOffsets> {
    // By name, a topic that does not exist has no offsets, and gives no error.
    let ids = names.iter().map(|name| (name.topic.clone(), None)).gather();
    let wanted = OffsetsToFetch { names: names.clone(), siblings: Assignment::new(), ids };
    let mut found = StoredOffsets::new();
    for (name, result) in offsets::fetch(&coordinator, group, wanted).await? {
        let Some(commit) = result.map_err(|code| Error::from(code).about(&name))? else { continue };
        let metadata = OffsetMetadata::read(&commit.metadata).text.to_owned();
        let offset =
            StoredOffset { offset: commit.at.offset, leader_epoch: commit.at.epoch, metadata };
        found.insert(name, offset);
    }
    Ok(found)
}
