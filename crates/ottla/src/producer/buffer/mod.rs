//! What the application's threads and the producer's task share.
//!
//! `send` copies a record into the open batch of a [`PartitionBuffer`], which the [`Accumulator`]
//! finds for it. The task takes whole batches from there, and settles each through its completion.
//! Every accepted record is settled exactly once, even if the task dies.

mod accumulator;
mod backlog;
mod batch;
mod buffer_id;
mod delivery;
mod incomplete;
mod mailbox;
mod partition_buffer;
mod route_cache;
mod routes;
mod send_order;
mod txn_state;
mod unassigned;
mod windows;

pub(crate) use accumulator::{Accumulator, Run};
pub(crate) use batch::ProducerBatch;
pub(crate) use buffer_id::BufferId;
pub use delivery::Delivery;
pub(crate) use delivery::RecordError;
pub(crate) use incomplete::Failures;
pub(crate) use mailbox::{HealthReport, Mail, PurgeRequest};
pub(crate) use partition_buffer::{OpenBatch, PartitionBuffer};
pub(crate) use routes::TopicState;
pub(crate) use unassigned::assign_partitions;
pub(crate) use windows::Ticket;
