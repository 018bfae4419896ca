//! What a consumer's handles share with its task, under locks: the path of each record.
//!
//! ```text
//!             fill                          drain
//!  core/ ───────────▶ PartitionQueue ───────────────▶ recv
//!    ▲                (one for each)   ◀───────────── ack, retry, steer, transacted
//!    │                      │ is ready
//!    │ announce             ▼               receive
//!    ├──────────────▶ ConsumerBuffer ───────────────▶ recv
//!    └─────────────── Mailbox ◀────────────────────── commit, close
//! ```
//!
//! [`queue`], [`consumer_buffer`] and [`mailbox`] hold the state. Each file that the diagram names
//! on an arrow has the functions of one party that uses it. A [`lease`] spares most records the lock.
//!
//! No lock is taken while another is held, and nothing that holds memory is dropped under a lock.

pub(super) mod ack;
pub(super) mod announce;
mod arrivals;
pub(super) mod assignment;
mod consumer_buffer;
pub(super) mod detached;
pub(super) mod drain;
#[cfg(test)]
mod drain_tests;
pub(super) mod fill;
mod hold;
pub(super) mod inspect;
mod lag;
mod lease;
#[cfg(test)]
mod lease_tests;
mod ledger;
mod mailbox;
mod prefetch;
mod queue;
mod read_counts;
pub(super) mod receive;
pub(super) mod retry;
mod retry_delay;
pub(super) mod steer;
pub(super) mod stream;
#[cfg(test)]
pub(super) mod testing;
pub(super) mod transacted;
mod txn_progress;

pub(crate) use ack::MessageStatus;
pub(super) use consumer_buffer::{Announcement, ConsumerBuffer, Notice, Status, closed};
pub(super) use hold::Hold;
pub(super) use ledger::Claim;
pub(super) use mailbox::{CommitRequest, PartitionClaims, Reply, TxnOffsetsRequest};
pub(super) use prefetch::ITEM_OVERHEAD;
pub(super) use queue::{PartitionQueue, QueueOwner, Restart};
