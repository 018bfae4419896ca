//! Kafka's APIs, a file for each: what it is for, what its versions add, how its request is built,
//! how its response becomes this crate's types, and what each of its error codes means.
//!
//! Nothing here sends anything or decides when to. Each file has the same parts:
//!
//! - `request` builds the request for a version. A new field is set there, and a value that
//!   varies comes in through its arguments or the file's `Params`.
//! - `parse` turns the response into plain values, with `None` where the wire has -1.
//! - `check` turns an error code into a [`BrokerError`](crate::error::BrokerError), by the file's
//!   own table. Codes that mean the same in every API are in `error/action.rs`.
//!
//! The admin client builds its own requests, in a file for each kind of resource.

pub(crate) mod add_offsets_to_txn;
pub(crate) mod add_partitions_to_txn;
pub(crate) mod api_versions;
pub(crate) mod consumer_group_describe;
pub(crate) mod consumer_group_heartbeat;
pub(crate) mod describe_groups;
pub(crate) mod end_txn;
pub(crate) mod fetch;
pub(crate) mod find_coordinator;
pub(crate) mod heartbeat;
pub(crate) mod init_producer_id;
pub(crate) mod join_group;
pub(crate) mod leader_hint;
pub(crate) mod leave_group;
pub(crate) mod list_offsets;
pub(crate) mod metadata;
pub(crate) mod offset_commit;
pub(crate) mod offset_fetch;
pub(crate) mod offset_for_leader_epoch;
mod partition_results;
pub(crate) mod produce;
pub(crate) mod sasl_authenticate;
pub(crate) mod sasl_handshake;
pub(crate) mod share_acknowledge;
pub(crate) mod share_fetch;
pub(crate) mod share_group_heartbeat;
pub(crate) mod sync_group;
pub(crate) mod telemetry;
pub(crate) mod topic_ids;
pub(crate) mod txn_offset_commit;
