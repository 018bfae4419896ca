//! When a group's committed offsets expire (KIP-211, KIP-496).
//!
//! | The group | Its offsets expire, after the retention, counted from |
//! |---|---|
//! | has a member that subscribes to the topic | never |
//! | is classic, and its last member has gone | that member's going, whatever was committed since |
//! | otherwise, KIP-848 groups included | each partition's last commit |

use std::time::Duration;

use ottla_wire::guard;
use ottla_wire::messages::ConsumerProtocolSubscription;
use tokio::time::Instant;

use super::{Committed, Group};

impl Group {
    pub(crate) fn commit(&mut self, key: (String, i32), committed: Committed) {
        self.committed_at.insert(key.clone(), Instant::now());
        self.offsets.insert(key, committed);
    }

    /// Notes whether the group has members, and of which protocol. Call it when that may change.
    pub(crate) fn note_members(&mut self) {
        if self.has_consumers() {
            self.had_classic_members = self.consumer.is_empty();
            self.emptied_at = None;
        } else if std::mem::take(&mut self.had_classic_members) {
            self.emptied_at = Some(Instant::now());
        }
    }

    pub(crate) fn expire_offsets(&mut self, now: Instant, retention: Duration) {
        let keys: Vec<_> = self.offsets.keys().cloned().collect();
        for key in keys {
            let committed_at = *self.committed_at.entry(key.clone()).or_insert(now);
            let is_old = now - self.emptied_at.unwrap_or(committed_at) >= retention;
            let is_pending = self.pending.values().any(|offsets| offsets.contains_key(&key));
            if is_old && !is_pending && !self.may_subscribe_to(&key.0) {
                self.offsets.remove(&key);
                self.committed_at.remove(&key);
            }
        }
        // An empty group without offsets is deleted, and its past with it.
        if self.offsets.is_empty() {
            self.emptied_at = None;
        }
    }

    fn may_subscribe_to(&self, topic: &str) -> bool {
        match self.classic.state() {
            "Empty" => self.consumer.subscribes_to(topic),
            "Stable" => self.classic.subscriptions().any(|encoded| {
                // Every version begins, after its number, with the fields of version 0.
                let fields = encoded.slice(encoded.len().min(2)..);
                match guard::decode::<ConsumerProtocolSubscription>(fields, 0) {
                    Ok(subscription) => {
                        subscription.topics.iter().any(|name| name.as_str() == topic)
                    }
                    Err(_) => true,
                }
            }),
            _ => true,
        }
    }
}
