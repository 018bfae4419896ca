//! When to request what partitions need before they may send: a producer id from any broker, or in a
//! transaction a place in it. One such request is out at a time, and failures back off.

use std::collections::VecDeque;
use std::time::Instant;

use super::action::Action;
use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::rpc::init_producer_id::ProducerIdAndEpoch;

pub(super) struct ProducerIdSource {
    /// Always `None` in a transactional producer, whose id is in its `TxnState`.
    pub(super) current: Option<ProducerIdAndEpoch>,
    /// Why the last request failed.
    pub(super) last_error: Option<Error>,
    backoff: Backoff,
    not_before: Instant,
    is_requesting: bool,
}

impl ProducerIdSource {
    pub(super) fn new(now: Instant, backoff: Backoff) -> Self {
        Self { current: None, last_error: None, backoff, not_before: now, is_requesting: false }
    }

    pub(super) fn request_new_id(&mut self, actions: &mut VecDeque<Action>) {
        self.current = None;
        if !std::mem::replace(&mut self.is_requesting, true) {
            actions.push_back(Action::InitProducerId { not_before: self.not_before });
        }
    }

    /// A request that is out is replaced, since its response is as useless as the id.
    pub(super) fn forget(&mut self, actions: &mut VecDeque<Action>) {
        self.current = None;
        if std::mem::take(&mut self.is_requesting) {
            self.request_new_id(actions);
        }
    }

    pub(super) fn request_add_partitions(&mut self, actions: &mut VecDeque<Action>) {
        if !std::mem::replace(&mut self.is_requesting, true) {
            actions.push_back(Action::AddPartitionsToTxn { not_before: self.not_before });
        }
    }

    /// Even a success backs off, so that a broker that hands out useless ids cannot cause a loop.
    pub(super) fn on_producer_id(&mut self, now: Instant, outcome: Result<ProducerIdAndEpoch>) {
        self.is_requesting = false;
        self.not_before = now + self.backoff.next();
        self.current = outcome.as_ref().ok().copied();
        self.last_error = outcome.err();
    }

    pub(super) fn on_partitions_added(&mut self, now: Instant, outcome: Result<()>) {
        self.is_requesting = false;
        match outcome {
            Ok(()) => self.backoff.reset(),
            Err(_) => self.not_before = now + self.backoff.next(),
        }
        self.last_error = outcome.err();
    }
}
