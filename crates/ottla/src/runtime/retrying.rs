//! The one-off calls that are being retried, so that health can say why their callers wait.
//!
//! Such a call may fail for minutes on connections that are sound, and then nothing else knows.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::now;
use crate::error::Error;

/// Failures that pass sooner are routine, as CONCURRENT_TRANSACTIONS is after each commit.
const ROUTINE: Duration = Duration::from_secs(1);

/// All of one client's calls that have failed and will try again.
#[derive(Default)]
pub(crate) struct Retrying {
    next_id: AtomicU64,
    /// When each first failed, and its latest error.
    calls: Mutex<BTreeMap<u64, (Instant, Error)>>,
}

/// One call's entry. It ends when the call does, however that ends.
pub(crate) struct RetryingCall<'a> {
    all: &'a Retrying,
    id: u64,
}

impl Retrying {
    pub(crate) fn begin(&self) -> RetryingCall<'_> {
        RetryingCall { all: self, id: self.next_id.fetch_add(1, Ordering::Relaxed) }
    }

    /// The latest error of the oldest call that keeps failing.
    pub(crate) fn last_error(&self) -> Option<Error> {
        let calls = self.calls.lock();
        let (_, error) = calls.values().find(|(since, _)| now() >= *since + ROUTINE)?;
        Some(error.clone())
    }
}

impl RetryingCall<'_> {
    /// `what` is what the call tries, to follow "cannot".
    pub(crate) fn on_failure(&self, what: &str, error: &Error) {
        let error = error.clone().context(format_args!("cannot {what}"));
        let mut calls = self.all.calls.lock();
        let since = calls.get(&self.id).map_or_else(now, |(since, _)| *since);
        calls.insert(self.id, (since, error));
    }
}

impl Drop for RetryingCall<'_> {
    fn drop(&mut self) {
        self.all.calls.lock().remove(&self.id);
    }
}
