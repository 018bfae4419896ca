//! The answers for acquired records that a broker has yet to hear, as runs of offsets.

use std::collections::BTreeMap;

use ottla_wire::Uuid;

/// A partition as share requests name it.
pub(super) type Key = (Uuid, i32);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    /// The offset holds no record: it was compacted away, or is a marker.
    Gap = 0,
    Accept = 1,
    Release = 2,
    Reject = 3,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Run {
    pub(super) first: i64,
    pub(super) last: i64,
    pub(super) verdict: Verdict,
}

impl Run {
    pub(super) fn finishes_work(&self) -> bool {
        matches!(self.verdict, Verdict::Accept | Verdict::Reject)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Verdicts(BTreeMap<Key, Vec<Run>>);

impl Verdicts {
    pub(super) fn add(&mut self, key: Key, run: Run) {
        append(self.0.entry(key).or_default(), run);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether losing them would bring finished work back. A lost release costs nothing, since the
    /// broker releases the record itself when its lock ends.
    pub(super) fn finishes_work(&self) -> bool {
        self.0.values().flatten().any(Run::finishes_work)
    }

    /// A broker refuses runs that overlap or are out of order, so the first answer stands.
    pub(super) fn into_runs(self) -> impl Iterator<Item = (Key, Vec<Run>)> {
        self.0.into_iter().map(|(key, mut given)| {
            given.sort_by_key(|run| run.first);
            let mut runs: Vec<Run> = Vec::new();
            for run in given {
                match runs.last().map(|before| before.last) {
                    Some(last) if last >= run.last => {}
                    Some(last) => append(&mut runs, Run { first: run.first.max(last + 1), ..run }),
                    None => runs.push(run),
                }
            }
            (key, runs)
        })
    }
}

fn append(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        Some(last)
            if last.verdict == run.verdict && last.last.checked_add(1) == Some(run.first) =>
        {
            last.last = run.last
        }
        _ => runs.push(run),
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn answers_in_any_order_become_ascending_runs_without_overlap() {
        let mut verdicts = Verdicts::default();
        for (at, verdict) in
            [(3, Accept), (1, Accept), (2, Accept), (2, Release), (4, Reject), (6, Reject)]
        {
            verdicts.add((Uuid::nil(), 0), Run { first: at, last: at, verdict });
        }
        let runs = verdicts.into_runs().flat_map(|(_, runs)| runs);
        let runs: Vec<_> = runs.map(|run| (run.first, run.last, run.verdict)).collect();
        assert_eq!(runs, [(1, 3, Accept), (4, 4, Reject), (6, 6, Reject)]);
    }
}
