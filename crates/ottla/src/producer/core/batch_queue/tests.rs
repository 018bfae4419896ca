use super::*;
use crate::backoff::RetryPolicy;
use crate::rpc::produce::Appended;

const TIMEOUT: Duration = Duration::from_secs(120);
const IDEMPOTENT: QueueSettings = QueueSettings {
    idempotent: true,
    transactional: false,
    stops_at_failure: false,
    allow_reordering: false,
    attempts: u32::MAX,
    delivery_timeout: TIMEOUT,
};

struct Fake {
    name: char,
    count: u32,
    opened: Instant,
    aged: bool,
}

impl QueuedBatch for Fake {
    fn count(&self) -> u32 {
        self.count
    }

    fn opened(&self) -> Instant {
        self.opened
    }

    fn is_aged(&self) -> bool {
        self.aged
    }
}

/// Batches are letters with ten records each. `send` tells what went out, as name, epoch and
/// sequence, and `settled` what was reported.
struct Dialogue {
    queue: BatchQueue<Fake>,
    now: Instant,
    flying: Vec<(char, BatchId)>,
    settled: Vec<String>,
}

impl Dialogue {
    fn new(names: &str) -> Self {
        Self::with(IDEMPOTENT, names)
    }

    fn with(settings: QueueSettings, names: &str) -> Self {
        let mut queue = BatchQueue::new(settings, Backoff::new(&RetryPolicy::default(), 0));
        queue.on_leader(Some(NodeId(1)));
        queue.on_producer_id(settings.idempotent.then_some(ProducerIdAndEpoch { id: 7, epoch: 0 }));
        let mut dialogue =
            Self { queue, now: Instant::now(), flying: Vec::new(), settled: Vec::new() };
        for name in names.chars() {
            dialogue.seal(name, false);
        }
        dialogue
    }

    /// Starts with one batch accepted, so that the rest may be pipelined from sequence 10.
    fn proven(names: &str) -> Self {
        let mut dialogue = Self::new(&format!("_{names}"));
        dialogue.send();
        dialogue.accept('_');
        dialogue.settled.clear();
        dialogue
    }

    fn seal(&mut self, name: char, aged: bool) {
        self.queue.on_sealed(Some(Fake { name, count: 10, opened: self.now, aged }));
    }

    fn send(&mut self) -> String {
        let mut sent = Vec::new();
        while let Some((id, batch, sequence_number)) = self.queue.dispatch(self.now) {
            self.flying.push((batch.name, id));
            let sequence_number = sequence_number
                .map(|(producer, sequence)| format!("{}:{sequence}", producer.epoch));
            sent.push(format!("{}{}", batch.name, sequence_number.unwrap_or_default()));
        }
        sent.join(" ")
    }

    fn accept(&mut self, name: char) {
        self.respond(
            name,
            Outcome::Appended(Appended { partition: 0, base_offset: None, append_time: None }),
        );
    }

    fn refuse(&mut self, name: char, next: NextStep, in_doubt: bool) {
        self.respond(
            name,
            Outcome::Failed { error: Error::new(ErrorKind::Refused, "no"), next, in_doubt },
        );
    }

    /// Refuses the batch for the sake of these records.
    fn reject(&mut self, name: char, indexes: &[u32]) {
        let error = Error::new(ErrorKind::Refused, "invalid");
        let records = indexes.iter().map(|&index| RecordError { index, error: error.clone() });
        self.respond(name, Outcome::Rejected { records: records.collect(), error });
    }

    fn respond(&mut self, name: char, outcome: Outcome) {
        let (flying, id) = self.flying.remove(0);
        assert_eq!(flying, name);
        self.queue.on_outcome(self.now, id, outcome);
        self.wait(Duration::ZERO);
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.queue.on_tick(self.now, || Error::new(ErrorKind::TimedOut, "late"));
        while let Some(action) = self.queue.next_action() {
            match action {
                BatchAction::Settle(batch, Ok(_)) => {
                    self.settled.push(format!("{} ok", batch.name))
                }
                BatchAction::Settle(batch, Err(error)) => self.settled.push(format!(
                    "{} {:?}",
                    batch.name,
                    error.write_outcome().unwrap()
                )),
                BatchAction::Rebuild(id, batch, records) => {
                    let count = batch.count - records.len() as u32;
                    self.queue.on_job_done(id, vec![Fake { count, ..batch }]);
                }
                BatchAction::Split(id, batch) | BatchAction::Bisect(id, batch) => {
                    let halves =
                        ['x', 'y'].map(|name| Fake { name, count: batch.count / 2, ..batch });
                    self.queue.on_job_done(id, halves.into());
                }
            }
        }
    }

    fn resend(&mut self) -> String {
        self.wait(Duration::from_secs(1));
        self.send()
    }
}

#[test]
fn five_batches_fly_once_the_leader_has_accepted_one() {
    let mut dialogue = Dialogue::new("abcdefg");
    assert_eq!(dialogue.send(), "a0:0");
    dialogue.accept('a');
    assert_eq!(dialogue.send(), "b0:10 c0:20 d0:30 e0:40 f0:50");
}

#[test]
fn the_window_counts_from_the_oldest_unsettled_batch() {
    let mut dialogue = Dialogue::proven("abcdefg");
    dialogue.send();
    dialogue.refuse('a', NextStep::Retry, true);
    "bcde".chars().for_each(|name| dialogue.accept(name));
    assert_eq!(dialogue.resend(), "a0:10");
    dialogue.accept('a');
    assert_eq!(dialogue.send(), "f0:60 g0:70");
}

#[test]
fn a_retried_batch_stays_ahead_and_keeps_its_number_across_a_leader_change() {
    let mut dialogue = Dialogue::proven("ab");
    dialogue.send();
    dialogue.queue.on_leader(Some(NodeId(2)));
    dialogue.refuse('a', NextStep::Retry, true);
    assert_eq!(dialogue.send(), "", "b is still in flight to the old leader");
    dialogue.refuse('b', NextStep::BumpEpoch, false);
    assert_eq!(dialogue.send(), "a0:10", "a new leader needs no back-off");
    dialogue.accept('a');
    assert_eq!(dialogue.send(), "b0:20");
}

#[test]
fn a_refusal_is_retried_only_after_a_pause() {
    let mut dialogue = Dialogue::new("a");
    dialogue.send();
    dialogue.refuse('a', NextStep::Retry, false);
    assert_eq!(dialogue.send(), "");
    assert_eq!(dialogue.resend(), "a0:0");
}

#[test]
fn an_abandoned_batch_raises_the_epoch_and_those_in_doubt_are_not_renumbered() {
    let mut dialogue = Dialogue::proven("abc");
    dialogue.send();
    dialogue.refuse('a', NextStep::GiveUp, false);
    dialogue.refuse('b', NextStep::Retry, true);
    dialogue.refuse('c', NextStep::BumpEpoch, false);
    assert_eq!(dialogue.settled, ["a NotWritten", "b Unknown"]);
    assert_eq!(dialogue.resend(), "c1:0");
}

#[test]
fn doubt_outlasts_a_later_certain_refusal() {
    let mut dialogue = Dialogue::new("a");
    dialogue.send();
    dialogue.refuse('a', NextStep::Retry, true);
    dialogue.resend();
    dialogue.refuse('a', NextStep::GiveUp, false);
    assert_eq!(dialogue.settled, ["a Unknown"]);
}

#[test]
fn a_forgotten_producer_starts_a_new_epoch_without_a_failure() {
    let mut dialogue = Dialogue::proven("a");
    dialogue.send();
    dialogue.refuse('a', NextStep::BumpEpoch, false);
    assert_eq!(dialogue.resend(), "a1:0");
    assert!(dialogue.settled.is_empty());
}

#[test]
fn a_batch_is_not_renumbered_behind_its_written_successor() {
    let mut dialogue = Dialogue::proven("ab");
    dialogue.send();
    dialogue.refuse('a', NextStep::Retry, false);
    dialogue.accept('b');
    dialogue.resend();
    dialogue.refuse('a', NextStep::BumpEpoch, false);
    assert_eq!(dialogue.settled, ["b ok", "a NotWritten"]);
}

#[test]
fn expiry_is_unknown_in_flight_and_certain_in_the_queue_and_no_sequence_is_reused() {
    let mut dialogue = Dialogue::new("ab");
    dialogue.send();
    dialogue.wait(TIMEOUT);
    assert_eq!(dialogue.settled, ["a Unknown", "b NotWritten"]);
    dialogue.seal('c', false);
    assert_eq!(dialogue.send(), "");
    dialogue.accept('a');
    assert_eq!(dialogue.send(), "c1:0");
}

#[test]
fn halves_keep_the_sequence_range() {
    let mut dialogue = Dialogue::proven("ab");
    dialogue.send();
    dialogue.refuse('a', NextStep::Split, false);
    dialogue.refuse('b', NextStep::BumpEpoch, false);
    assert_eq!(dialogue.send(), "x0:10");
    dialogue.accept('x');
    assert_eq!(dialogue.send(), "y0:15 b0:20");
}

#[test]
fn halves_of_a_batch_in_doubt_keep_its_numbers_and_are_never_renumbered() {
    let mut dialogue = Dialogue::proven("a");
    dialogue.send();
    dialogue.refuse('a', NextStep::Retry, true);
    dialogue.resend();
    dialogue.refuse('a', NextStep::Split, false);
    assert_eq!(dialogue.send(), "x0:10");
    dialogue.refuse('x', NextStep::BumpEpoch, false);
    assert_eq!(dialogue.settled, ["y Unknown", "x Unknown"]);
}

#[test]
fn a_rebuilt_batch_waits_for_those_in_flight_and_leads_them_under_a_new_epoch() {
    let mut dialogue = Dialogue::proven("ab");
    dialogue.send();
    dialogue.reject('a', &[3]);
    assert_eq!(dialogue.send(), "");
    dialogue.refuse('b', NextStep::BumpEpoch, false);
    assert_eq!(dialogue.send(), "a1:0");
    dialogue.accept('a');
    assert_eq!(dialogue.send(), "b1:9");
}

#[test]
fn an_invalid_record_does_not_fail_an_earlier_batch_that_is_in_doubt() {
    let mut dialogue = Dialogue::proven("ab");
    dialogue.send();
    dialogue.refuse('a', NextStep::Retry, true);
    dialogue.reject('b', &[3]);
    assert_eq!(dialogue.resend(), "a0:10");
    dialogue.accept('a');
    assert_eq!(dialogue.send(), "b0:20");
    dialogue.reject('b', &[3]);
    assert_eq!(dialogue.send(), "b1:0");
    assert_eq!(dialogue.settled, ["a ok"]);
}

#[test]
fn a_record_too_large_does_not_fail_an_earlier_batch_that_is_in_doubt() {
    let mut dialogue = Dialogue::proven("a");
    dialogue.queue.on_sealed(Some(Fake { name: 'b', count: 1, opened: dialogue.now, aged: false }));
    dialogue.send();
    dialogue.refuse('a', NextStep::Retry, true);
    dialogue.refuse('b', NextStep::Split, false);
    assert_eq!(dialogue.resend(), "a0:10");
    dialogue.accept('a');
    dialogue.send();
    dialogue.refuse('b', NextStep::Split, false);
    assert_eq!(dialogue.settled, ["a ok", "b NotWritten"]);
}

#[test]
fn where_reordering_is_allowed_batches_fly_together_until_one_fails() {
    let settings = QueueSettings { idempotent: false, allow_reordering: true, ..IDEMPOTENT };
    let mut dialogue = Dialogue::with(settings, "abcdefg");
    assert_eq!(dialogue.send(), "a");
    dialogue.accept('a');
    assert_eq!(dialogue.send(), "b c d e f g");
    dialogue.seal('h', false);
    dialogue.refuse('b', NextStep::Retry, false);
    assert_eq!(dialogue.send(), "");
    for name in "cdefg".chars() {
        dialogue.accept(name);
    }
    assert_eq!(dialogue.resend(), "b");
}

#[test]
fn old_records_go_one_batch_at_a_time() {
    let mut dialogue = Dialogue::proven("");
    "ab".chars().for_each(|name| dialogue.seal(name, true));
    assert_eq!(dialogue.send(), "a0:10");
    dialogue.accept('a');
    dialogue.seal('c', false);
    assert_eq!(dialogue.send(), "b0:20");
}

#[test]
fn sequences_wrap_to_zero() {
    let mut dialogue = Dialogue::proven("ab");
    dialogue.queue.next_sequence = i32::MAX - 3;
    assert_eq!(dialogue.send(), format!("a0:{} b0:6", i32::MAX - 3));
}

#[test]
fn the_last_epoch_is_followed_by_a_new_producer_id() {
    let mut dialogue = Dialogue::new("ab");
    dialogue.queue.producer = Some(ProducerIdAndEpoch { id: 7, epoch: i16::MAX });
    dialogue.send();
    dialogue.refuse('a', NextStep::GiveUp, false);
    assert!(!dialogue.queue.on_producer_id(Some(ProducerIdAndEpoch { id: 7, epoch: 0 })));
    assert_eq!(dialogue.send(), "");
    assert!(dialogue.queue.on_producer_id(Some(ProducerIdAndEpoch { id: 8, epoch: 0 })));
    assert_eq!(dialogue.send(), "b0:0");
}

#[test]
fn without_idempotence_one_batch_flies_and_attempts_are_counted() {
    let mut dialogue =
        Dialogue::with(QueueSettings { idempotent: false, attempts: 2, ..IDEMPOTENT }, "abc");
    assert_eq!(dialogue.send(), "a");
    dialogue.accept('a');
    assert_eq!(dialogue.send(), "b");
    dialogue.refuse('b', NextStep::Retry, false);
    assert_eq!(dialogue.resend(), "b");
    dialogue.refuse('b', NextStep::Retry, false);
    assert_eq!(dialogue.settled, ["a ok", "b NotWritten"]);
    assert_eq!(dialogue.send(), "c");
}
