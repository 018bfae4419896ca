//! Putting the cursors' questions to their leaders. Each broker is fetched from on its own, one
//! request at a time, for as long as the memory budget has room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_wire::messages::{ApiKey, FetchRequest, FetchResponse};

use super::exchange::{self, Arrival, FIRST_WITH_TOPIC_IDS};
use super::lookup::{self, Asked, Found};
use super::partitions::Partitions;
use crate::cluster::{Broker, Cluster, Lane, SILENCE, Snapshot, Watch};
use crate::consumer::cursor::{Question, Token};
use crate::consumer::feed::Appetite;
use crate::consumer::inbox::Inbox;
use crate::consumer::session::{Session, Wanted, Wants};
use crate::error::{Error, ErrorKind, Refusal, Remedy, Result};
use crate::net::Connection;
use crate::runtime::Charge;
use crate::types::NodeId;

/// The long poll while some partition is left out and is about to want in.
const SHORT_POLL: Duration = Duration::from_millis(50);
/// After a long poll has been cut off, polls stay short for this long, so that frequent seeks
/// do not become frequent reconnects.
const STAY_SHORT: Duration = Duration::from_secs(5);

pub(super) struct Fetcher {
    cluster: Cluster,
    inbox: Arc<Inbox>,
    lane: Lane,
    sources: BTreeMap<NodeId, Source>,
    replies: FuturesUnordered<BoxFuture<'static, Reply>>,
    short_until: Option<Instant>,
}

#[derive(Default)]
struct Source {
    session: Session,
    dialing_since: Option<Instant>,
    /// How the last dial failed.
    unreachable: Option<ErrorKind>,
    flight: Option<Flight>,
    not_before: Option<Instant>,
    last_sent: Option<Instant>,
}

struct Flight {
    token: Token,
    connection: Connection,
    /// When the broker could start on it.
    since: Instant,
    wait: Duration,
    by_id: bool,
    cut_off: bool,
    reserved: Charge,
}

pub(super) enum Reply {
    Dialled(NodeId, Result<Connection>),
    Fetched(NodeId, Result<FetchResponse>),
    LookedUp(Token, Result<Found>),
}

/// What the partitions of one broker are ready to ask.
#[derive(Default)]
struct Questions {
    records: Wants,
    /// Those of them that are fetched for even when the buffer is full.
    starving: Wants,
    shuns_followers: bool,
    offsets: Asked<i64>,
    epochs: Asked<i32>,
}

impl Fetcher {
    pub(super) fn new(cluster: Cluster, inbox: Arc<Inbox>) -> Self {
        let lane = cluster.lane("fetch");
        Self {
            cluster,
            inbox,
            lane,
            sources: BTreeMap::new(),
            replies: FuturesUnordered::new(),
            short_until: None,
        }
    }

    /// Sends whatever can be sent, and gives the moment at which there may be more.
    pub(super) fn ask(
        &mut self,
        now: Instant,
        partitions: &mut Partitions,
        snapshot: &Snapshot,
        watch: &Watch,
    ) -> Option<Instant> {
        for owned in partitions.owned.values_mut() {
            owned.cursor.review_follower(now, |node| {
                let dialing_since = self.sources.get(&node).and_then(|source| source.dialing_since);
                !snapshot.brokers.contains_key(&node)
                    || dialing_since.is_some_and(|at| at + SILENCE <= now)
            });
        }
        let (questions, mut short) = gather(now, partitions);
        let stuck = |source: &Source| {
            source.unreachable.is_some()
                || source.dialing_since.is_some_and(|since| since + SILENCE <= now)
        };
        let in_doubt = questions.keys().filter_map(|node| self.sources.get(node)).any(stuck)
            || partitions.owned.values().any(|owned| owned.cursor.doubts_leader(now));
        if in_doubt {
            // The new snapshot wakes the driver, so this repeats until the doubt is gone.
            watch.refresh();
        }
        short |= in_doubt || self.short_until > Some(now) || !self.inbox.budget.has_room();

        // When memory is short, the broker that has waited longest goes first.
        let mut questions: Vec<_> = questions
            .into_iter()
            .filter_map(|(node, asked)| Some((snapshot.broker(node)?, asked)))
            .collect();
        questions.sort_by_key(|(broker, _)| {
            self.sources.get(&broker.id).and_then(|source| source.last_sent)
        });
        let mut wake_at = Vec::new();
        for (broker, mut asked) in questions {
            self.look_up(now, partitions, &broker, &mut asked);
            if !self.inbox.budget.has_room() {
                asked.records = std::mem::take(&mut asked.starving);
            }
            if !asked.records.is_empty() {
                let wait = if short { SHORT_POLL } else { Duration::MAX }
                    .min(self.inbox.settings.fetch_max_wait);
                wake_at.extend(self.fetch(
                    now,
                    partitions,
                    &broker,
                    asked,
                    wait,
                    snapshot.brokers.len(),
                ));
            }
        }
        partitions
            .owned
            .values()
            .filter_map(|owned| owned.cursor.next_deadline(now))
            .chain(wake_at)
            .filter(|at| *at > now)
            .min()
    }

    fn look_up(
        &mut self,
        now: Instant,
        partitions: &mut Partitions,
        broker: &Broker,
        asked: &mut Questions,
    ) {
        let (offsets, epochs) =
            (std::mem::take(&mut asked.offsets), std::mem::take(&mut asked.epochs));
        if !offsets.is_empty() {
            let token = partitions.ask(offsets.iter().map(|(name, ..)| name), now + SILENCE);
            let call = lookup::offsets(
                self.cluster.clone(),
                broker.clone(),
                self.inbox.settings.isolation,
                offsets,
            );
            self.replies.push(call.map(move |found| Reply::LookedUp(token, found)).boxed());
        }
        if !epochs.is_empty() {
            let token = partitions.ask(epochs.iter().map(|(name, ..)| name), now + SILENCE);
            let call = lookup::ends_of_epochs(self.cluster.clone(), broker.clone(), epochs);
            self.replies.push(call.map(move |found| Reply::LookedUp(token, found)).boxed());
        }
    }

    /// If it cannot fetch now, gives the moment at which to try again.
    fn fetch(
        &mut self,
        now: Instant,
        partitions: &mut Partitions,
        broker: &Broker,
        asked: Questions,
        wait: Duration,
        brokers: usize,
    ) -> Option<Instant> {
        let (node, settings) = (broker.id, &self.inbox.settings);
        let source = self.sources.entry(node).or_default();
        if let Some(flight) = &mut source.flight {
            let next = flight.make_way(now);
            self.short_until = self.short_until.max(flight.cut_off.then(|| now + STAY_SHORT));
            return next;
        }
        let Some(connection) = self.lane.open(broker) else {
            if source.dialing_since.is_none() {
                let (lane, broker) = (self.lane.clone(), broker.clone());
                self.replies
                    .push(async move { Reply::Dialled(node, lane.connect(&broker).await) }.boxed());
            }
            return Some(*source.dialing_since.get_or_insert(now) + SILENCE);
        };
        if source.not_before > Some(now) {
            return source.not_before;
        }

        // Only a full request is sure to say where each log ends, and it need not wait for that.
        let lacks_end = asked.records.keys().any(|name| !partitions.owned[name].end_known);
        let wait = if lacks_end { Duration::ZERO } else { wait };
        if lacks_end {
            source.session.reset();
        }
        let since = connection.throttled_until().map_or(now, |until| until.max(now));
        let token = partitions.ask(asked.records.keys(), since + wait + SILENCE);
        let ids_allowed =
            connection.version::<FetchRequest>().is_ok_and(|newest| newest >= FIRST_WITH_TOPIC_IDS);
        let delta = source.session.next_request(asked.records, ids_allowed);
        // Idle brokers hold their reservations through long polls, so together they get half.
        let max_bytes = (settings.buffer_size / (2 * brokers)).clamp(1, settings.fetch_max_bytes);
        let rack = settings.rack.as_deref().filter(|_| !asked.shuns_followers);
        let request = exchange::request(&delta, settings, max_bytes, wait, rack);
        let version = connection.version_up_to::<FetchRequest>(if delta.by_id {
            i16::MAX
        } else {
            FIRST_WITH_TOPIC_IDS - 1
        });
        let reply = version.map(|version| connection.send(&request, version, wait));
        self.replies.push(
            async move { Ok(reply?.await?) }
                .map(move |outcome| Reply::Fetched(node, outcome))
                .boxed(),
        );

        let reserved = self.inbox.budget.charge(max_bytes);
        source.flight = Some(Flight {
            token,
            connection,
            since,
            wait,
            by_id: delta.by_id,
            cut_off: false,
            reserved,
        });
        source.last_sent = Some(now);
        None
    }

    /// It is cancel-safe.
    pub(super) async fn next_reply(&mut self) -> Option<Reply> {
        self.replies.next().await
    }

    /// Gives true if a partition without a commit has found its start.
    pub(super) fn on_reply(
        &mut self,
        now: Instant,
        reply: Reply,
        partitions: &mut Partitions,
        watch: &Watch,
    ) -> bool {
        let mut commit_now = false;
        match reply {
            Reply::Dialled(node, outcome) => {
                let source = self.sources.entry(node).or_default();
                let kind = outcome.as_ref().err().map(Error::kind);
                let is_news = std::mem::replace(&mut source.unreachable, kind) != kind;
                source.dialing_since = None;
                if let Err(error) = outcome {
                    if error.needs_attention() && is_news {
                        self.inbox.report(error.clone());
                    }
                    for owned in partitions.owned.values_mut() {
                        owned.cursor.review_follower(now, |follower| follower == node);
                        if owned.cursor.leader().node == Some(node) {
                            owned.trouble = Some(error.clone());
                        }
                    }
                }
            }
            Reply::LookedUp(token, found) => {
                partitions.answer(now, token, |owned| {
                    lookup::apply(owned, &found).map(|urgent| commit_now |= urgent)
                });
            }
            Reply::Fetched(node, outcome) => self.on_fetched(now, node, outcome, partitions, watch),
        }
        commit_now
    }

    fn on_fetched(
        &mut self,
        now: Instant,
        node: NodeId,
        outcome: Result<FetchResponse>,
        partitions: &mut Partitions,
        watch: &Watch,
    ) {
        let source = self.sources.entry(node).or_default();
        let Some(flight) = source.flight.take() else { return };
        let refusal = outcome
            .as_ref()
            .ok()
            .and_then(|response| Refusal::check(ApiKey::Fetch, response.error_code).err());
        match refusal.map_or(outcome, |refusal| Err(Error::from(refusal))) {
            Ok(response) => {
                source.session.on_response(response.session_id);
                let arrival = Arrival {
                    response: &response,
                    by_id: flight.by_id,
                    isolation: self.inbox.settings.isolation,
                    split: self.inbox.is_split().then_some(&self.inbox.budget),
                    watch,
                    now,
                };
                // A broker that answers at once with nothing must not make the client spin.
                let moved = arrival.hand_out(partitions, flight.token, flight.reserved);
                source.not_before = (!moved).then(|| {
                    flight.since + flight.wait.clamp(Duration::from_millis(1), SHORT_POLL)
                });
            }
            Err(error) => {
                source.session.reset();
                let harmless = flight.cut_off
                    || refusal.is_some_and(|refusal| refusal.remedy() == Remedy::ResetSession);
                source.not_before = Some(flight.since + SHORT_POLL);
                partitions.answer(now, flight.token, |_| {
                    if harmless { Ok(()) } else { Err(error.clone()) }
                });
            }
        }
    }
}

impl Flight {
    /// A partition waits to be fetched from this broker. Ends a poll that would keep it waiting
    /// for long, or else gives the moment at which to look again.
    fn make_way(&mut self, now: Instant) -> Option<Instant> {
        let (parked_at, ends) = (self.since + SHORT_POLL, self.since + self.wait);
        if now < parked_at {
            return Some(parked_at);
        }
        if now + 2 * SHORT_POLL >= ends && now < ends + SILENCE {
            return Some(ends + SILENCE);
        }
        self.cut_off = true;
        self.connection.hang_up("its fetch leaves out a partition that is wanted now");
        None
    }
}

/// The questions that are ready, by broker, and whether any partition is about to join in.
fn gather(now: Instant, partitions: &Partitions) -> (BTreeMap<NodeId, Questions>, bool) {
    let (mut questions, mut left_out) = (BTreeMap::<_, Questions>::new(), false);
    for (name, owned) in &partitions.owned {
        let leader = owned.cursor.leader();
        left_out |=
            owned.appetite == Appetite::Sated || owned.cursor.is_about_to_fetch(now, now + SILENCE);
        let (Some(node), Some(question)) = (leader.node, owned.cursor.next_action(now)) else {
            continue;
        };
        match question {
            Question::RecordsFrom(offset)
                if matches!(owned.appetite, Appetite::Normal | Appetite::Starving) =>
            {
                let asked = questions.entry(owned.cursor.follower().unwrap_or(node)).or_default();
                let (topic_id, max_bytes) = (owned.topic_id, owned.max_bytes);
                let wanted = Wanted { topic_id, offset, leader_epoch: leader.epoch, max_bytes };
                asked.records.insert(name.clone(), wanted);
                asked
                    .starving
                    .extend((owned.appetite == Appetite::Starving).then(|| (name.clone(), wanted)));
                asked.shuns_followers |= owned.cursor.shuns_followers(now);
            }
            Question::OffsetAt(time) => {
                questions.entry(node).or_default().offsets.push((name.clone(), leader.epoch, time))
            }
            Question::EndOfEpoch(epoch) => {
                questions.entry(node).or_default().epochs.push((name.clone(), leader.epoch, epoch))
            }
            Question::RecordsFrom(_) | Question::Committed => {}
        }
    }
    (questions, left_out)
}
