//! What all of a client's connections have found out about each address.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::pump::Status;
use crate::error::{Error, Result};
use crate::runtime::now;
use crate::types::Address;

/// Addresses without a connection are forgotten once there are this many.
const MOST: usize = 4096;

#[derive(Default)]
pub(crate) struct Peers(Mutex<BTreeMap<Address, Entry>>);

#[derive(Default)]
struct Entry {
    peer: Peer,
    connections: Vec<Weak<Status>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Peer {
    pub(crate) was_ever_reached: bool,
    /// Whether the latest attempt to connect has failed.
    pub(crate) is_failing: bool,
    dials: u32,
    /// When the oldest of those began.
    pub(crate) dialing_since: Option<Instant>,
    pub(crate) last_error: Option<Error>,
    pub(crate) retry_at: Option<Instant>,
    pub(crate) is_connected: bool,
    /// When the longest-awaited answer was due.
    pub(crate) answer_due: Option<Instant>,
}

/// An attempt to connect, which may be dropped before it ends.
pub(super) struct Dial<'a>(&'a Peers, &'a Address);

impl Dial<'_> {
    pub(super) fn ended<T>(self, outcome: &Result<T>) {
        self.0.change(self.1, |Entry { peer, .. }| {
            (peer.is_failing, peer.retry_at) = (outcome.is_err(), None);
            peer.was_ever_reached |= outcome.is_ok();
            peer.last_error = outcome.as_ref().err().cloned().or(peer.last_error.take());
        });
    }
}

impl Drop for Dial<'_> {
    fn drop(&mut self) {
        self.0.change(self.1, |Entry { peer, .. }| {
            peer.dials = peer.dials.saturating_sub(1);
            peer.dialing_since = peer.dialing_since.filter(|_| peer.dials > 0);
        });
    }
}

impl Peers {
    pub(super) fn on_dial<'a>(&'a self, address: &'a Address) -> Dial<'a> {
        self.change(address, |Entry { peer, .. }| {
            peer.dials += 1;
            peer.dialing_since.get_or_insert_with(now);
        });
        Dial(self, address)
    }

    pub(super) fn on_connected(&self, status: &Arc<Status>) {
        self.change(&status.address, |entry| {
            entry.connections.retain(|connection| connection.strong_count() > 0);
            entry.connections.push(Arc::downgrade(status));
        });
    }

    pub(super) fn on_lost(&self, address: &Address, error: &Error) {
        self.change(address, |entry| entry.peer.last_error = Some(error.clone()));
    }

    pub(crate) fn on_failure(&self, address: &Address, error: &Error, retry_at: Instant) {
        self.change(address, |Entry { peer, .. }| {
            (peer.is_failing, peer.last_error, peer.retry_at) =
                (true, Some(error.clone()), Some(retry_at));
        });
    }

    /// Whether an address that used to work is failing.
    pub(crate) fn has_lost_any(&self) -> bool {
        self.0.lock().values().any(|Entry { peer, .. }| peer.was_ever_reached && peer.is_failing)
    }

    pub(crate) fn get(&self, address: &Address) -> Peer {
        let found = self.0.lock().get(address).map(|e| (e.peer.clone(), e.connections.clone()));
        let (mut peer, connections) = found.unwrap_or_default();
        for status in connections.iter().filter_map(Weak::upgrade) {
            let health = status.health();
            if health.closed.is_none() {
                peer.is_connected = true;
                peer.answer_due = peer.answer_due.into_iter().chain(health.answer_due).min();
            }
        }
        peer
    }

    fn change(&self, address: &Address, change: impl FnOnce(&mut Entry)) {
        let mut entries = self.0.lock();
        if entries.len() >= MOST {
            entries.retain(|_, entry| entry.connections.iter().any(|c| c.strong_count() > 0));
        }
        change(entries.entry(address.clone()).or_default());
    }
}
