//! The partitions that a consumer has, each with its feed and its cursor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ottla_wire::Uuid;

use crate::cluster::{Leader, Snapshot};
use crate::consumer::Position;
use crate::consumer::cursor::{Cursor, Token};
use crate::consumer::feed::{Feed, Restart};
use crate::consumer::inbox::Inbox;
use crate::error::{Error, ErrorKind};
use crate::group::Assignment;
use crate::runtime::Runtime;
use crate::types::{Bookmark, TopicPartition};

pub(super) struct Owned {
    pub(super) feed: Arc<Feed>,
    pub(super) cursor: Cursor,
    pub(super) topic_id: Option<Uuid>,
    /// The feed's version that the cursor follows.
    pub(super) version: u64,
    pub(super) wants_records: bool,
    /// Whether a fetch has told where the log ends.
    pub(super) end_known: bool,
    /// What the coordinator is known to hold.
    pub(super) committed: Option<i64>,
    /// Where to start if nothing is committed, and once known where it did start.
    start: Position,
    began_at: Option<i64>,
    /// Its topic was deleted and created again, and it has no position in the new one yet.
    recreated: bool,
    /// Whether the application has been told of the failures that are going on.
    reported: bool,
}

impl Owned {
    /// Takes the answer to `Question::Committed`.
    pub(super) fn on_committed(&mut self, found: Option<Bookmark>) {
        self.committed = found.map(|at| at.offset);
        match found {
            Some(at) => {
                self.cursor.on_resume(at, None);
                self.on_position(at);
            }
            None => {
                self.cursor.on_stop();
                self.feed
                    .redirect(self.version, self.began_at.map_or(self.start, Position::Offset));
            }
        }
    }

    /// Gives true if this is where reading starts, with nothing committed yet.
    pub(super) fn on_position(&mut self, at: Bookmark) -> bool {
        tracing::debug!(partition = %self.feed.name, offset = at.offset, "found the position");
        self.feed.on_position(self.version, at);
        let is_first = self.began_at.is_none();
        self.recreated = false;
        self.began_at.get_or_insert(at.offset);
        is_first && self.committed.is_none()
    }

    /// Commits go by name, so one for the old topic may have reached a recreated one. Until the
    /// application has chosen a position there, offset 0 takes its place.
    pub(super) fn committable(&self) -> Option<Bookmark> {
        self.feed.committable().or(self.recreated.then(|| Bookmark::at(0)))
    }

    /// The offset to commit, if the coordinator may not have it.
    pub(super) fn uncommitted(&self) -> Option<Bookmark> {
        self.committable().filter(|at| Some(at.offset) != self.committed)
    }

    /// Whether giving it up now would make its next owner repeat acknowledged work.
    pub(super) fn has_uncommitted_work(&self) -> bool {
        self.uncommitted()
            .is_some_and(|at| self.committed.is_some() || Some(at.offset) != self.began_at)
    }

    fn follow_feed(&mut self, has_group: bool) {
        let view = self.feed.view();
        (self.version, self.wants_records) = (view.version, view.wants_records);
        match view.restart {
            Some(Restart::Seek(Position::Committed)) if !has_group => self.on_committed(None),
            Some(Restart::Seek(position)) => self.cursor.on_seek(position),
            Some(Restart::Resume { at, not_before }) => {
                self.began_at.get_or_insert(at.offset);
                self.recreated = false;
                self.cursor.on_resume(at, not_before);
            }
            Some(Restart::Stop) => self.cursor.on_stop(),
            None => {}
        }
    }

    fn follow_metadata(&mut self, snapshot: &Snapshot) {
        let name = &self.feed.name;
        let Some(topic) = snapshot.topics.get(name.topic()) else { return };
        if std::mem::replace(&mut self.topic_id, topic.id).is_some_and(|old| Some(old) != topic.id)
        {
            let message =
                format!("the position in {name} is lost: its topic was deleted and created again");
            self.feed.on_recreated(Error::new(ErrorKind::PositionLost, message).about(name));
            self.recreated = self.began_at.take().is_some();
            (self.committed, self.end_known) = (None, false);
            self.cursor.on_leader(Leader::default());
        }
        let leader = topic.leader(name.partition);
        self.cursor.on_leader(Leader {
            node: leader.node.filter(|node| snapshot.brokers.contains_key(node)),
            ..leader
        });
    }
}

pub(super) struct Partitions {
    pub(super) owned: BTreeMap<TopicPartition, Owned>,
    /// Why the latest question that failed did so.
    pub(super) trouble: Option<Error>,
    inbox: Arc<Inbox>,
    runtime: Arc<Runtime>,
    tokens_issued: u64,
}

impl Partitions {
    pub(super) fn new(inbox: Arc<Inbox>, runtime: Arc<Runtime>) -> Self {
        Self { owned: BTreeMap::new(), trouble: None, inbox, runtime, tokens_issued: 0 }
    }

    pub(super) fn add(
        &mut self,
        names: Assignment,
        snapshot: &Snapshot,
        start: impl Fn(&TopicPartition) -> Position,
    ) {
        let mut feeds = Vec::new();
        for name in names {
            let feed = Feed::new(name.clone(), self.inbox.clone());
            feed.seek(Position::Committed);
            feeds.push(feed.clone());
            let mut owned = Owned {
                feed,
                cursor: Cursor::new(self.runtime.backoff()),
                topic_id: None,
                version: 0,
                wants_records: false,
                end_known: false,
                committed: None,
                start: start(&name),
                began_at: None,
                recreated: false,
                reported: false,
            };
            owned.follow_metadata(snapshot);
            self.owned.insert(name, owned);
        }
        self.inbox.on_assigned(&feeds);
    }

    pub(super) fn feeds(&self, names: &Assignment) -> Vec<Arc<Feed>> {
        names.iter().filter_map(|name| Some(self.owned.get(name)?.feed.clone())).collect()
    }

    pub(super) fn remove(&mut self, names: &Assignment, lost: bool) {
        let feeds = self.feeds(names);
        self.owned.retain(|name, _| !names.contains(name));
        feeds.iter().for_each(Feed::close);
        self.inbox.on_released(feeds, lost);
    }

    pub(super) fn follow_feeds(&mut self) {
        let has_group = self.inbox.settings.group_id.is_some();
        self.owned.values_mut().for_each(|owned| owned.follow_feed(has_group));
    }

    pub(super) fn follow_metadata(&mut self, snapshot: &Snapshot) {
        self.owned.values_mut().for_each(|owned| owned.follow_metadata(snapshot));
    }

    /// Marks `names` as waiting for one request, and gives its token.
    pub(super) fn ask<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
        silent_at: Instant,
    ) -> Token {
        self.tokens_issued += 1;
        let token = Token(self.tokens_issued);
        for name in names {
            self.owned
                .get_mut(name)
                .into_iter()
                .for_each(|owned| owned.cursor.on_asked(token, silent_at));
        }
        token
    }

    /// Hands each partition that still waits for `token` to `answer`. A failure is retried after
    /// a back-off; one that waiting will not cure is also reported, once.
    pub(super) fn answer(
        &mut self,
        now: Instant,
        token: Token,
        mut answer: impl FnMut(&mut Owned) -> Result<(), Error>,
    ) {
        for (name, owned) in self.owned.iter_mut() {
            if !owned.cursor.accept(token) {
                continue;
            }
            let Err(error) = answer(owned) else {
                owned.reported = false;
                continue;
            };
            let error = error.context(format_args!("cannot read {name}")).about(name);
            if owned.cursor.on_failure(now) {
                tracing::debug!(%error, "retrying");
            }
            if !error.is_passing() && !std::mem::replace(&mut owned.reported, true) {
                self.inbox.report(error.clone());
            }
            self.trouble = Some(error);
        }
    }
}

impl Drop for Partitions {
    /// However the driver ends, no receive or seek is left waiting.
    fn drop(&mut self) {
        self.owned.values().for_each(|owned| owned.feed.close());
        self.inbox.on_driver_ended();
    }
}

/// For a partition that a response should have answered for, and did not.
pub(super) fn left_out() -> Error {
    Error::new(ErrorKind::Protocol, "the response leaves the partition out")
}
