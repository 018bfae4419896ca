//! What a share consumer's handle and messages share with its task, under one lock.

mod locks;
mod pending_acks;
mod share_buffer;
mod unpack;

pub(super) use locks::LockId;
pub(super) use pending_acks::{PendingAcks, finishes_work};
pub(super) use share_buffer::{Acquisition, ShareBuffer, SharedState};
pub(super) use unpack::{AcquiredRecord, Unpacked, unpack};
