//! One producer's or consumer's view of the metadata cache: the topics that it needs, and a signal
//! for each new snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::Notify;

use super::cache::MetadataCache;
use super::refresh_schedule::RefreshReason;
use super::snapshot::Snapshot;
use crate::error::Result;
use crate::rpc::leader_hint::LeaderHint;
use crate::types::Gather;

/// Its topics stay in the cache, and are refreshed, until it is dropped.
pub(crate) struct MetadataWatch {
    cache: Arc<MetadataCache>,
    topics: BTreeSet<Arc<str>>,
    published: Arc<Notify>,
}

impl MetadataWatch {
    pub(super) fn new(cache: Arc<MetadataCache>) -> Self {
        let published = Arc::new(Notify::new());
        cache.requests.lock().listeners.push(Arc::downgrade(&published));
        Self { cache, topics: BTreeSet::new(), published }
    }

    pub(crate) fn add(&mut self, topic: &Arc<str>) {
        if !self.topics.insert(topic.clone()) {
            return;
        }
        let mut requests = self.cache.requests.lock();
        let watches = requests.topics.entry(topic.clone()).or_default();
        *watches += 1;
        if *watches == 1 {
            requests.unwatched.remove(topic);
            requests.refresh_at_once([topic.clone()]);
        }
        drop(requests);
        self.cache.wake_task.notify_one();
        // The cache may hold it already.
        self.published.notify_one();
    }

    pub(crate) fn remove(&mut self, topic: &str) {
        let Some(topic) = self.topics.take(topic) else { return };
        let mut requests = self.cache.requests.lock();
        match requests.topics.get_mut(&topic) {
            Some(watches @ 2..) => *watches -= 1,
            _ => {
                requests.topics.remove(&topic);
                requests.unwatched.insert(topic);
            }
        }
        drop(requests);
        self.cache.wake_task.notify_one();
    }

    /// Follows exactly these topics from now on.
    pub(crate) fn set(&mut self, topics: &BTreeSet<Arc<str>>) {
        for topic in &self.topics - topics {
            self.remove(&topic);
        }
        for topic in topics {
            self.add(topic);
        }
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.cache.snapshot()
    }

    /// Ends when a snapshot has been published since it last ended. It is cancel-safe.
    pub(crate) async fn changed(&self) {
        self.published.notified().await;
    }

    /// Requests newer metadata about `topics`. Such calls are merged and spaced out, so this may be
    /// called freely. Each call leads to one request at most, so call it again with each new
    /// snapshot for as long as the reason lasts.
    pub(crate) fn request_refresh<'a>(
        &self,
        reason: RefreshReason,
        topics: impl IntoIterator<Item = &'a Arc<str>>,
    ) {
        self.cache.request_refresh(reason, topics.into_iter().cloned().gather());
    }

    /// The same for each of its topics that has not been found, if there is any.
    pub(crate) fn refresh_missing_topics(&self) {
        let snapshot = self.snapshot();
        let is_missing = |name: &&Arc<str>| {
            snapshot.topics.get(*name).is_some_and(|topic| topic.partitions.is_empty())
        };
        let mut missing = self.topics.iter().filter(is_missing).peekable();
        if missing.peek().is_some() {
            self.request_refresh(RefreshReason::Missing, missing);
        }
    }

    /// The same for all of its topics.
    pub(crate) fn refresh_all(&self, reason: RefreshReason) {
        self.request_refresh(reason, &self.topics);
    }

    pub(crate) fn hint(&self, hint: LeaderHint) {
        self.cache.requests.lock().hints.push(hint);
        self.cache.wake_task.notify_one();
    }

    /// The outcome of a refresh of its topics that begins after this call.
    pub(crate) async fn fresh(&self) -> Result<Arc<Snapshot>> {
        let wanted = {
            let mut requests = self.cache.requests.lock();
            requests.refresh_at_once(self.topics.iter().cloned());
            requests.rounds_begun + 1
        };
        self.cache.wake_task.notify_one();
        loop {
            let snapshot = self.snapshot();
            if snapshot.round >= wanted {
                return match &snapshot.last_error {
                    Some(error) => Err(error.clone()),
                    None => Ok(snapshot),
                };
            }
            self.changed().await;
        }
    }
}

impl Drop for MetadataWatch {
    fn drop(&mut self) {
        self.set(&BTreeSet::new());
        self.cache
            .requests
            .lock()
            .listeners
            .retain(|listener| listener.as_ptr() != Arc::as_ptr(&self.published));
    }
}
