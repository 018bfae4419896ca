//! What the core has the task do, and what comes of that.

use std::sync::Arc;

use crate::cluster::{Broker, RefreshReason, Snapshot};
use crate::error::Result;
use crate::group::{RequestId, ShareHeartbeat};
use crate::rpc::consumer_group_heartbeat;
use crate::rpc::leader_hint::LeaderHint;
use crate::rpc::share_acknowledge;
use crate::rpc::share_fetch::{self, PartitionRecords};
use crate::share::buffer::Unpacked;
use crate::types::NodeId;

#[derive(Debug)]
pub(crate) enum Action {
    RefreshMetadata(RefreshReason, Vec<Arc<str>>),
    /// Refresh those of the subscribed topics that have not been found.
    RefreshMissingTopics,
    RefreshAllTopics(RefreshReason),
    FollowHint(LeaderHint),
    /// It takes the place of any heartbeat in flight.
    Heartbeat(ShareHeartbeat),
    Connect(Broker),
    Fetch(NodeId, share_fetch::Params),
    /// Decode what a broker has sent, partition by partition.
    Unpack(NodeId, Vec<PartitionRecords>),
    Acknowledge(NodeId, share_acknowledge::Params),
    /// Close the connection, which makes the broker end the share session and release its locks.
    HangUp(NodeId),
    /// The consumer has closed. No action follows.
    Finish,
}

pub(crate) enum Event {
    Metadata(Arc<Snapshot>),
    Heartbeat {
        request_id: RequestId,
        result: Result<consumer_group_heartbeat::Response>,
        /// It failed because it named a topic that the client may not describe.
        is_topic_denied: bool,
    },
    Connected(NodeId, Result<()>),
    Fetched(NodeId, Result<share_fetch::Response>),
    /// In the order of the action.
    Unpacked(NodeId, Result<Vec<Unpacked>>),
    Acknowledged(NodeId, Result<share_acknowledge::Response>),
}
