//! The client's one view of each broker, put together from all of its connections to that address.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::estimate::LinkEstimate;
use super::liveness::SILENCE;
use super::status::Status;
use crate::error::{Error, Result};
use crate::runtime::now;
use crate::types::Address;

/// The name of the connection pool that a whole client shares, for requests to which a broker
/// responds at once.
pub(crate) const CONTROL: &str = "control";
/// The pools of a producer's further connections, which it can do without.
pub(crate) const FURTHER_PRODUCE: &str = "produce-further";
pub(super) const DIAGNOSIS: &str = "diagnosis";

/// Whether a failure to connect in this pool says nothing about the broker. One at its
/// `max.connections.per.ip` is not down, and a diagnosis tries addresses that nothing else uses.
pub(crate) fn is_optional(pool: &str) -> bool {
    [FURTHER_PRODUCE, DIAGNOSIS].contains(&pool)
}
/// Stands for the pool of connections to bootstrap servers. One that turns out to lead to a known
/// broker joins the control pool.
pub(crate) const BOOTSTRAP: &str = "bootstrap";

/// Addresses without a connection are forgotten once there are this many.
const MAX_ADDRESSES: usize = 4096;
/// A broker that has failed, and that nobody dials again for so long, may well be back.
const UNNEEDED_AFTER: Duration = Duration::from_secs(5);
/// A shorter pause within a response says nothing about the link.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const CROWDING_LASTS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Peers {
    entries: Mutex<BTreeMap<Address, Entry>>,
    /// The longest recent pause within a response, and when that was. On a crowded link it is the
    /// time that a packet waits for its turn, and then any broker's next byte may be as late.
    crowding: Mutex<Option<(Instant, Duration)>>,
}

#[derive(Default)]
struct Entry {
    peer: Peer,
    /// Those that are being dialled too.
    connections: Vec<Weak<Status>>,
    /// What each pool's last connection had learnt, for its next one.
    links: BTreeMap<&'static str, LinkEstimate>,
    login_refused_since: Option<Instant>,
}

/// What is known of the broker at one address.
#[derive(Debug, Clone, Default)]
pub(crate) struct Peer {
    pub(crate) was_ever_reached: bool,
    /// Since when every attempt to connect has failed.
    pub(crate) failing_since: Option<Instant>,
    pub(crate) last_error: Option<Error>,
    pub(crate) retry_at: Option<Instant>,
    pub(crate) is_dialing: bool,
    pub(crate) is_connected: bool,
    /// The earliest moment at which any connection should have heard from it.
    due: Option<Instant>,
}

impl Peer {
    /// Whether a connection to it has gone without a byte for a second longer than can be explained.
    pub(crate) fn is_silent(&self, now: Instant) -> bool {
        self.due.is_some_and(|due| due + SILENCE <= now)
    }

    /// Whether the latest attempt to connect has failed, and is recent enough to go by.
    pub(crate) fn is_unreachable(&self, now: Instant) -> bool {
        let is_forgotten = self.retry_at.is_some_and(|at| now >= at + UNNEEDED_AFTER);
        self.failing_since.is_some() && (self.is_dialing || !is_forgotten)
    }

    pub(crate) fn is_unhealthy(&self, now: Instant) -> bool {
        self.is_silent(now) || self.is_unreachable(now)
    }

    /// When to look at it again, for someone who waits for it. It cannot fall silent sooner.
    pub(crate) fn next_check(&self, now: Instant) -> Instant {
        match self.due {
            Some(due) if !self.is_silent(now) => due.min(now) + SILENCE,
            _ => now + SILENCE,
        }
    }
}

impl Peers {
    /// Follows a connection from the start of its dial, for as long as it exists.
    pub(super) fn track(&self, status: Status) -> Arc<Status> {
        let status = Arc::new(status);
        self.change(&status.address, |entry| {
            entry.connections.retain(|connection| connection.strong_count() > 0);
            entry.connections.push(Arc::downgrade(&status));
        });
        status
    }

    /// Two pieces of one response have arrived so far apart.
    pub(super) fn on_pause(&self, now: Instant, pause: Duration) {
        let pause = pause.min(SILENCE);
        if pause >= LEAST_PAUSE && 2 * pause >= self.allowance() {
            *self.crowding.lock() = Some((now, pause));
        }
    }

    /// How much later than on an empty link a byte may come: a request and its response each wait.
    fn allowance(&self) -> Duration {
        match *self.crowding.lock() {
            Some((at, pause)) if now() < at + CROWDING_LASTS => 2 * pause,
            _ => Duration::ZERO,
        }
    }

    pub(super) fn on_dialled<T>(&self, address: &Address, outcome: &Result<T>) {
        self.change(address, |Entry { peer, login_refused_since, .. }| {
            peer.retry_at = None;
            match outcome {
                Ok(_) => {
                    peer.was_ever_reached = true;
                    peer.failing_since = None;
                    *login_refused_since = None;
                }
                Err(error) => {
                    peer.failing_since.get_or_insert_with(now);
                    peer.last_error = Some(error.clone());
                }
            }
        });
    }

    /// `error` is why a connection has closed, unless the client chose to close it.
    pub(super) fn on_closed(&self, status: &Status, error: Option<&Error>) {
        let link = status.state().liveness.link();
        self.change(&status.address, |entry| {
            entry.links.insert(status.pool, link);
            if let Some(error) = error.filter(|_| !is_optional(status.pool)) {
                entry.peer.last_error = Some(error.clone());
            }
        });
    }

    /// A pool has failed to connect, and will not try again before `retry_at`.
    pub(crate) fn on_failure(&self, address: &Address, error: &Error, retry_at: Instant) {
        self.change(address, |Entry { peer, .. }| {
            peer.failing_since.get_or_insert_with(now);
            peer.last_error = Some(error.clone());
            peer.retry_at = Some(retry_at);
        });
    }

    /// Whether an address that used to work is failing.
    pub(crate) fn has_lost_any(&self) -> bool {
        let is_lost =
            |entry: &Entry| entry.peer.was_ever_reached && entry.peer.failing_since.is_some();
        self.entries.lock().values().any(is_lost)
    }

    /// Gives the moment of the first refusal since the last login at this address.
    pub(super) fn on_login_refused(&self, address: &Address) -> Instant {
        let mut since = now();
        self.change(address, |entry| since = *entry.login_refused_since.get_or_insert(since));
        since
    }

    /// Whether any connection has been through its handshake and login.
    pub(super) fn has_reached_any(&self) -> bool {
        self.entries.lock().values().any(|entry| entry.peer.was_ever_reached)
    }

    /// Whether any connection is open for a producer, a consumer or a slow admin call.
    pub(super) fn has_connections_beyond_control(&self) -> bool {
        let connections: Vec<_> =
            self.entries.lock().values().flat_map(|entry| entry.connections.clone()).collect();
        let mut connections = connections.iter().filter_map(Weak::upgrade);
        connections.any(|status| {
            ![CONTROL, BOOTSTRAP, DIAGNOSIS].contains(&status.pool)
                && status.state().closed.is_none()
        })
    }

    pub(super) fn last_estimate(&self, address: &Address, pool: &'static str) -> LinkEstimate {
        let entries = self.entries.lock();
        entries.get(address).and_then(|entry| entry.links.get(pool)).copied().unwrap_or_default()
    }

    pub(crate) fn get(&self, address: &Address) -> Peer {
        let (mut peer, connections) = self.entry(address);
        for status in connections.iter().filter_map(Weak::upgrade) {
            let state = status.state();
            if state.closed.is_none() && (state.is_ready || !is_optional(status.pool)) {
                peer.is_connected |= state.is_ready;
                peer.is_dialing |= !state.is_ready;
                peer.due = peer.due.into_iter().chain(state.due()).min();
            }
        }
        peer.due = peer.due.map(|due| due + self.allowance());
        peer
    }

    /// When one pool should next hear from this address, if it awaits anything there.
    pub(crate) fn due_in_pool(&self, address: &Address, pool: &str) -> Option<Instant> {
        let (_, connections) = self.entry(address);
        let connections = connections.iter().filter_map(Weak::upgrade);
        let dues = connections.filter(|status| status.pool == pool).filter_map(|s| s.state().due());
        dues.min().map(|due| due + self.allowance())
    }

    /// A copy, so that no connection's lock is taken under this one.
    fn entry(&self, address: &Address) -> (Peer, Vec<Weak<Status>>) {
        let entries = self.entries.lock();
        let entry = entries.get(address);
        entry.map(|entry| (entry.peer.clone(), entry.connections.clone())).unwrap_or_default()
    }

    fn change(&self, address: &Address, change: impl FnOnce(&mut Entry)) {
        let mut entries = self.entries.lock();
        if entries.len() >= MAX_ADDRESSES {
            entries.retain(|_, entry| entry.connections.iter().any(|c| c.strong_count() > 0));
        }
        change(entries.entry(address.clone()).or_default());
    }
}
