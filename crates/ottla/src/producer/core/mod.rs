//! Every decision of a producer: when a batch is sealed, sent, resent, split or given up.
//!
//! [`Sender`] takes events through its `on_*` methods, and gives back [`Action`]s and a deadline. It
//! reads no clock and touches no socket. Every event ends in an *update* of the partitions that it
//! concerns, which brings all that is derived from them up to date.
//!
//! | To learn | Read |
//! |---|---|
//! | when a batch stops lingering, or expires | [`update`] |
//! | what goes into a request | [`drain`], and [`broker_queue`] for how many are in flight |
//! | which connection to its leader a partition uses | [`lanes`], and [`connection_count`] for how many there are |
//! | what an error code does to a batch | [`response`] |
//! | how resends stay in order and free of duplicates | [`batch_queue`] |
//! | what a new leader or topic sets off | [`metadata`] |
//! | when the producer looks for a new leader | [`check`] |

mod action;
mod batch_queue;
mod broker_queue;
mod check;
mod connection_count;
mod context;
mod drain;
mod health;
mod job;
mod keyless;
mod lanes;
mod metadata;
mod partitions;
mod producer_id;
mod ready_queue;
mod response;
mod sender;
mod state;
#[cfg(test)]
mod tests;
mod topics;
mod update;

pub(super) use action::Action;
pub(super) use context::{ConnectionId, Context, Network};
pub(super) use job::{Job, JobOutput};
pub(super) use sender::Sender;
