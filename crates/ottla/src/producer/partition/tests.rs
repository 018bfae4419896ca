use super::*;
use crate::backoff::RetryPolicy;

const TIMEOUT: Duration = Duration::from_secs(120);
const IDEMPOTENT: Rules = Rules {
    idempotent: true,
    transactional: false,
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

impl Records for Fake {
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
struct Bench {
    partition: Partition<Fake>,
    now: Instant,
    flying: Vec<(char, Token)>,
    settled: Vec<String>,
}

impl Bench {
    fn new(names: &str) -> Self {
        Self::with(IDEMPOTENT, names)
    }

    fn with(rules: Rules, names: &str) -> Self {
        let mut partition = Partition::new(rules, Backoff::new(&RetryPolicy::default(), 0));
        partition.on_leader(Some(NodeId(1)));
        partition.on_identity(rules.idempotent.then_some(Identity { id: 7, epoch: 0 }));
        let mut bench =
            Self { partition, now: Instant::now(), flying: Vec::new(), settled: Vec::new() };
        names.chars().for_each(|name| bench.seal(name, false));
        bench
    }

    /// Starts with one batch accepted, so that the rest may be pipelined from sequence 10.
    fn proven(names: &str) -> Self {
        let mut bench = Self::new(&format!("_{names}"));
        bench.send();
        bench.accept('_');
        bench.settled.clear();
        bench
    }

    fn seal(&mut self, name: char, aged: bool) {
        self.partition.on_sealed(Some(Fake { name, count: 10, opened: self.now, aged }));
    }

    fn send(&mut self) -> String {
        let mut sent = Vec::new();
        while let Some((token, batch, number)) = self.partition.dispatch(self.now) {
            self.flying.push((batch.name, token));
            let number =
                number.map(|(identity, sequence)| format!("{}:{sequence}", identity.epoch));
            sent.push(format!("{}{}", batch.name, number.unwrap_or_default()));
        }
        sent.join(" ")
    }

    fn accept(&mut self, name: char) {
        self.answer(
            name,
            Answer::Appended(Appended { partition: 0, base_offset: None, append_time: None }),
        );
    }

    fn refuse(&mut self, name: char, then: Then, doubt: bool) {
        self.answer(
            name,
            Answer::Failed { error: Error::new(ErrorKind::Refused, "no"), then, doubt },
        );
    }

    /// Refuses the batch for the sake of these records.
    fn reject(&mut self, name: char, indexes: &[u32]) {
        let error = Error::new(ErrorKind::Refused, "invalid");
        let records = indexes.iter().map(|&index| RecordError { index, error: error.clone() });
        self.answer(name, Answer::Rejected { records: records.collect(), error });
    }

    fn answer(&mut self, name: char, answer: Answer) {
        let (flying, token) = self.flying.remove(0);
        assert_eq!(flying, name);
        self.partition.on_answer(self.now, token, answer);
        self.wait(Duration::ZERO);
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.partition.on_tick(self.now, || Error::new(ErrorKind::TimedOut, "late"));
        while let Some(action) = self.partition.next_action() {
            match action {
                Action::Settle(batch, Ok(_)) => self.settled.push(format!("{} ok", batch.name)),
                Action::Settle(batch, Err(error)) => self.settled.push(format!(
                    "{} {:?}",
                    batch.name,
                    error.write_outcome().unwrap()
                )),
                Action::Rebuild(token, batch, records) => {
                    let count = batch.count - records.len() as u32;
                    self.partition.on_returned(token, vec![Fake { count, ..batch }]);
                }
                Action::Split(token, batch) | Action::Bisect(token, batch) => {
                    let halves =
                        ['x', 'y'].map(|name| Fake { name, count: batch.count / 2, ..batch });
                    self.partition.on_returned(token, halves.into());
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
    let mut bench = Bench::new("abcdefg");
    assert_eq!(bench.send(), "a0:0");
    bench.accept('a');
    assert_eq!(bench.send(), "b0:10 c0:20 d0:30 e0:40 f0:50");
}

#[test]
fn the_window_counts_from_the_oldest_unsettled_batch() {
    let mut bench = Bench::proven("abcdefg");
    bench.send();
    bench.refuse('a', Then::Retry, true);
    "bcde".chars().for_each(|name| bench.accept(name));
    assert_eq!(bench.resend(), "a0:10");
    bench.accept('a');
    assert_eq!(bench.send(), "f0:60 g0:70");
}

#[test]
fn a_retried_batch_stays_ahead_and_keeps_its_number_across_a_leader_change() {
    let mut bench = Bench::proven("ab");
    bench.send();
    bench.partition.on_leader(Some(NodeId(2)));
    bench.refuse('a', Then::Retry, true);
    assert_eq!(bench.send(), "", "b is still in flight to the old leader");
    bench.refuse('b', Then::Renumber, false);
    assert_eq!(bench.send(), "a0:10", "a new leader needs no back-off");
    bench.accept('a');
    assert_eq!(bench.send(), "b0:20");
}

#[test]
fn a_refusal_is_retried_only_after_a_pause() {
    let mut bench = Bench::new("a");
    bench.send();
    bench.refuse('a', Then::Retry, false);
    assert_eq!(bench.send(), "");
    assert_eq!(bench.resend(), "a0:0");
}

#[test]
fn an_abandoned_batch_raises_the_epoch_and_those_in_doubt_are_not_renumbered() {
    let mut bench = Bench::proven("abc");
    bench.send();
    bench.refuse('a', Then::GiveUp, false);
    bench.refuse('b', Then::Retry, true);
    bench.refuse('c', Then::Renumber, false);
    assert_eq!(bench.settled, ["a NotWritten", "b Unknown"]);
    assert_eq!(bench.resend(), "c1:0");
}

#[test]
fn doubt_outlasts_a_later_certain_refusal() {
    let mut bench = Bench::new("a");
    bench.send();
    bench.refuse('a', Then::Retry, true);
    bench.resend();
    bench.refuse('a', Then::GiveUp, false);
    assert_eq!(bench.settled, ["a Unknown"]);
}

#[test]
fn a_forgotten_producer_starts_a_new_epoch_without_a_failure() {
    let mut bench = Bench::proven("a");
    bench.send();
    bench.refuse('a', Then::Renumber, false);
    assert_eq!(bench.resend(), "a1:0");
    assert!(bench.settled.is_empty());
}

#[test]
fn a_batch_is_not_renumbered_behind_its_written_successor() {
    let mut bench = Bench::proven("ab");
    bench.send();
    bench.refuse('a', Then::Retry, false);
    bench.accept('b');
    bench.resend();
    bench.refuse('a', Then::Renumber, false);
    assert_eq!(bench.settled, ["b ok", "a NotWritten"]);
}

#[test]
fn expiry_is_unknown_in_flight_and_certain_in_the_queue_and_no_sequence_is_reused() {
    let mut bench = Bench::new("ab");
    bench.send();
    bench.wait(TIMEOUT);
    assert_eq!(bench.settled, ["a Unknown", "b NotWritten"]);
    bench.seal('c', false);
    assert_eq!(bench.send(), "");
    bench.accept('a');
    assert_eq!(bench.send(), "c1:0");
}

#[test]
fn halves_keep_the_sequence_range() {
    let mut bench = Bench::proven("ab");
    bench.send();
    bench.refuse('a', Then::Split, false);
    bench.refuse('b', Then::Renumber, false);
    assert_eq!(bench.send(), "x0:10");
    bench.accept('x');
    assert_eq!(bench.send(), "y0:15 b0:20");
}

#[test]
fn halves_of_a_batch_in_doubt_keep_its_numbers_and_are_never_renumbered() {
    let mut bench = Bench::proven("a");
    bench.send();
    bench.refuse('a', Then::Retry, true);
    bench.resend();
    bench.refuse('a', Then::Split, false);
    assert_eq!(bench.send(), "x0:10");
    bench.refuse('x', Then::Renumber, false);
    assert_eq!(bench.settled, ["y Unknown", "x Unknown"]);
}

#[test]
fn a_rebuilt_batch_waits_for_those_in_flight_and_leads_them_under_a_new_epoch() {
    let mut bench = Bench::proven("ab");
    bench.send();
    bench.reject('a', &[3]);
    assert_eq!(bench.send(), "");
    bench.refuse('b', Then::Renumber, false);
    assert_eq!(bench.send(), "a1:0");
    bench.accept('a');
    assert_eq!(bench.send(), "b1:9");
}

#[test]
fn an_invalid_record_does_not_fail_an_earlier_batch_that_is_in_doubt() {
    let mut bench = Bench::proven("ab");
    bench.send();
    bench.refuse('a', Then::Retry, true);
    bench.reject('b', &[3]);
    assert_eq!(bench.resend(), "a0:10");
    bench.accept('a');
    assert_eq!(bench.send(), "b0:20");
    bench.reject('b', &[3]);
    assert_eq!(bench.send(), "b1:0");
    assert_eq!(bench.settled, ["a ok"]);
}

#[test]
fn a_record_too_large_does_not_fail_an_earlier_batch_that_is_in_doubt() {
    let mut bench = Bench::proven("a");
    bench.partition.on_sealed(Some(Fake { name: 'b', count: 1, opened: bench.now, aged: false }));
    bench.send();
    bench.refuse('a', Then::Retry, true);
    bench.refuse('b', Then::Split, false);
    assert_eq!(bench.resend(), "a0:10");
    bench.accept('a');
    bench.send();
    bench.refuse('b', Then::Split, false);
    assert_eq!(bench.settled, ["a ok", "b NotWritten"]);
}

#[test]
fn where_reordering_is_allowed_batches_fly_together_until_one_fails() {
    let rules = Rules { idempotent: false, allow_reordering: true, ..IDEMPOTENT };
    let mut bench = Bench::with(rules, "abcdefg");
    assert_eq!(bench.send(), "a");
    bench.accept('a');
    assert_eq!(bench.send(), "b c d e f g");
    bench.seal('h', false);
    bench.refuse('b', Then::Retry, false);
    assert_eq!(bench.send(), "");
    for name in "cdefg".chars() {
        bench.accept(name);
    }
    assert_eq!(bench.resend(), "b");
}

#[test]
fn old_records_go_one_batch_at_a_time() {
    let mut bench = Bench::proven("");
    "ab".chars().for_each(|name| bench.seal(name, true));
    assert_eq!(bench.send(), "a0:10");
    bench.accept('a');
    bench.seal('c', false);
    assert_eq!(bench.send(), "b0:20");
}

#[test]
fn sequences_wrap_to_zero() {
    let mut bench = Bench::proven("ab");
    bench.partition.next_sequence = i32::MAX - 3;
    assert_eq!(bench.send(), format!("a0:{} b0:6", i32::MAX - 3));
}

#[test]
fn the_last_epoch_is_followed_by_a_new_producer_id() {
    let mut bench = Bench::new("ab");
    bench.partition.identity = Some(Identity { id: 7, epoch: i16::MAX });
    bench.send();
    bench.refuse('a', Then::GiveUp, false);
    assert!(!bench.partition.on_identity(Some(Identity { id: 7, epoch: 0 })));
    assert_eq!(bench.send(), "");
    assert!(bench.partition.on_identity(Some(Identity { id: 8, epoch: 0 })));
    assert_eq!(bench.send(), "b0:0");
}

#[test]
fn without_idempotence_one_batch_flies_and_attempts_are_counted() {
    let mut bench = Bench::with(Rules { idempotent: false, attempts: 2, ..IDEMPOTENT }, "abc");
    assert_eq!(bench.send(), "a");
    bench.accept('a');
    assert_eq!(bench.send(), "b");
    bench.refuse('b', Then::Retry, false);
    assert_eq!(bench.resend(), "b");
    bench.refuse('b', Then::Retry, false);
    assert_eq!(bench.settled, ["a ok", "b NotWritten"]);
    assert_eq!(bench.send(), "c");
}
