//! A consumer's place in its group, as a transaction has to quote it.

use std::sync::Arc;

use super::offset_metadata;
use super::store::StoredOffsets;
use crate::error::Result;
use crate::group::MemberIdentity;
use crate::rpc::offset_commit::{Committer, TxnOffsets};
use crate::types::Gather;

/// Who a consumer was in its group at one moment. It comes from
/// [`Control::group_metadata`](crate::Control::group_metadata).
///
/// A transaction that is given offsets quotes it, so that the coordinator can refuse them if the
/// group has moved on (KIP-447).
#[derive(Debug, Clone, PartialEq)]
#[doc(alias = "ConsumerGroupMetadata")]
pub struct GroupMetadata {
    pub(super) group: Arc<str>,
    pub(super) identity: Option<MemberIdentity>,
    pub(super) instance_id: Option<String>,
}

impl GroupMetadata {
    /// The group's id.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The id under which the consumer has last joined, if it ever has.
    pub fn member_id(&self) -> Option<&str> {
        Some(&self.identity.as_ref()?.member_id)
    }

    /// The generation that it has last joined, or under KIP-848 its member epoch.
    #[doc(alias = "generation")]
    pub fn epoch(&self) -> Option<i32> {
        Some(self.identity.as_ref()?.epoch)
    }

    /// What a transaction sends to commit `offsets` in this member's name.
    pub(crate) fn txn_offsets(&self, offsets: StoredOffsets) -> Result<TxnOffsets> {
        let offsets = offset_metadata::given_commits(offsets)?;
        Ok(TxnOffsets {
            group: self.group.to_string(),
            member: self.identity.clone().map(Committer::from),
            instance_id: self.instance_id.clone(),
            // An offset number does not say which topic of that name it was read from.
            ids: offsets.keys().map(|name| (name.topic.clone(), None)).gather(),
            offsets,
        })
    }
}
