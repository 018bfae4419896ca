//! A fetch session with one broker (KIP-227): after a first full request, each names only the
//! partitions that changed. The session never knows better than the cursors, so starting a new
//! one is always safe.

use std::collections::BTreeMap;

use ottla_wire::Uuid;

use crate::types::TopicPartition;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Wanted {
    pub(super) topic_id: Option<Uuid>,
    pub(super) offset: i64,
    pub(super) leader_epoch: Option<i32>,
    pub(super) max_bytes: usize,
}

pub(super) type Wants = BTreeMap<TopicPartition, Wanted>;

/// The session's part of one request.
#[derive(Debug, PartialEq)]
pub(super) struct Delta {
    pub(super) id: i32,
    pub(super) epoch: i32,
    pub(super) by_id: bool,
    pub(super) changed: Vec<(TopicPartition, Wanted)>,
    pub(super) forgotten: Vec<(TopicPartition, Wanted)>,
}

#[derive(Debug, Default)]
pub(super) struct Session {
    id: i32,
    /// 0 asks for a new session, and closes the one in `id`.
    epoch: i32,
    by_id: bool,
    held: Wants,
    full_requests: usize,
}

impl Session {
    /// `ids_allowed` says whether the broker takes topic ids.
    pub(super) fn next_request(&mut self, wants: Wants, ids_allowed: bool) -> Delta {
        // Some services offer versions that need topic ids, and supply none.
        let by_id = ids_allowed && wants.values().all(|wanted| wanted.topic_id.is_some());
        let recreated = |(name, new): (_, &Wanted)| {
            self.held.get(name).is_some_and(|old| old.topic_id != new.topic_id)
        };
        if std::mem::replace(&mut self.by_id, by_id) != by_id || wants.iter().any(recreated) {
            self.reset();
        }
        let mut held = std::mem::replace(&mut self.held, wants);
        if self.epoch == 0 {
            held.clear();
        }
        let changed = self.held.iter().filter(|(name, wanted)| held.remove(name) != Some(**wanted));
        let mut changed: Vec<_> = changed.map(|(name, wanted)| (name.clone(), *wanted)).collect();
        if self.epoch == 0 && !changed.is_empty() {
            // A broker fills the response from the front. In a session it does the rotating.
            let start = self.full_requests % changed.len();
            changed.rotate_left(start);
            self.full_requests += 1;
        }
        Delta {
            id: self.id,
            epoch: self.epoch,
            by_id,
            changed,
            forgotten: held.into_iter().collect(),
        }
    }

    /// A broker that keeps no session for this client answers with id 0.
    pub(super) fn on_response(&mut self, id: i32) {
        self.id = id;
        self.epoch = if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
    }

    pub(super) fn reset(&mut self) {
        self.epoch = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(session: &mut Session, offsets: &[(i32, i64)]) -> String {
        let wanted = |offset| Wanted { topic_id: None, offset, leader_epoch: None, max_bytes: 1 };
        let wants = offsets.iter().map(|&(index, offset)| (("t", index).into(), wanted(offset)));
        let delta = session.next_request(wants.collect(), true);
        assert!(!delta.by_id, "there are no ids to use");
        let indexes = |list: &[(TopicPartition, Wanted)]| {
            list.iter().map(|(name, _)| name.partition).collect::<Vec<_>>()
        };
        format!(
            "{}/{} {:?} {:?}",
            delta.id,
            delta.epoch,
            indexes(&delta.changed),
            indexes(&delta.forgotten)
        )
    }

    #[test]
    fn only_changes_are_sent_until_the_session_is_reset() {
        let mut session = Session::default();
        assert_eq!(ask(&mut session, &[(0, 0), (1, 0), (2, 0)]), "0/0 [0, 1, 2] []");
        session.on_response(9);
        assert_eq!(ask(&mut session, &[(0, 0), (1, 5), (3, 0)]), "9/1 [1, 3] [2]");
        session.reset();
        assert_eq!(ask(&mut session, &[(0, 0)]), "9/0 [0] []");
    }

    #[test]
    fn without_a_session_partitions_take_turns_at_the_front() {
        let mut session = Session::default();
        assert_eq!(ask(&mut session, &[(0, 0), (1, 0)]), "0/0 [0, 1] []");
        session.on_response(0);
        assert_eq!(ask(&mut session, &[(0, 0), (1, 0)]), "0/0 [1, 0] []");
    }
}
