//! The transaction coordinator's side of one transactional id. Markers are written at once.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::ResponseError::{self, *};
use tokio::time::Instant;

use crate::state::State;

/// A producer id and its epoch.
pub(crate) type Producer = (i64, i16);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Empty,
    Ongoing { until: Instant },
    Ended { committed: bool },
}

#[derive(Debug)]
pub(crate) struct Transactor {
    pub(crate) producer: Producer,
    /// The epoch from which the producer itself last moved on, by which a retry is recognised.
    last_epoch: Option<i16>,
    timeout: Duration,
    phase: Phase,
    is_v2: bool,
    pub(crate) partitions: BTreeSet<(String, i32)>,
    pub(crate) groups: BTreeSet<String>,
}

impl Transactor {
    pub(crate) fn deadline(&self) -> Option<Instant> {
        if let Phase::Ongoing { until } = self.phase { Some(until) } else { None }
    }

    /// Opens a transaction, unless one is open.
    pub(crate) fn open(&mut self, is_v2: bool) -> &mut Self {
        let until = self.deadline().unwrap_or(Instant::now() + self.timeout);
        (self.phase, self.is_v2) = (Phase::Ongoing { until }, is_v2);
        self
    }

    fn raise_epoch(&mut self, may_retry: bool) {
        self.last_epoch = may_retry.then_some(self.producer.1);
        self.producer.1 = self.producer.1.saturating_add(1);
    }
}

impl State {
    /// The id's state, if `producer` has it.
    pub(crate) fn transactor(
        &mut self,
        id: &str,
        producer: Producer,
    ) -> Result<&mut Transactor, ResponseError> {
        let found = self.transactors.get_mut(id).filter(|found| found.producer.0 == producer.0);
        let found = found.ok_or(InvalidProducerIdMapping)?;
        (found.producer == producer).then_some(found).ok_or(ProducerFenced)
    }

    pub(crate) fn init_transactions(
        &mut self,
        id: &str,
        claimed: Option<Producer>,
        timeout: Duration,
    ) -> Result<Producer, ResponseError> {
        let fresh = Transactor {
            producer: (self.next_id().into(), -1),
            last_epoch: None,
            timeout,
            phase: Phase::Empty,
            is_v2: false,
            partitions: BTreeSet::new(),
            groups: BTreeSet::new(),
        };
        let own = self.transactors.entry(id.to_owned()).or_insert(fresh);
        if own.deadline().is_some() {
            self.oust(id);
            return Err(ConcurrentTransactions);
        }
        match claimed {
            Some((_, epoch)) if Some(epoch) == own.last_epoch => {}
            Some(claimed) if claimed != own.producer => return Err(ProducerFenced),
            _ => own.raise_epoch(claimed.is_some()),
        }
        (own.phase, own.timeout) = (Phase::Empty, timeout);
        Ok(own.producer)
    }

    /// Gives what the producer is to use next.
    pub(crate) fn end_transaction(
        &mut self,
        id: &str,
        producer: Producer,
        committed: bool,
        is_v2: bool,
    ) -> Result<Producer, ResponseError> {
        let ended = Phase::Ended { committed };
        if let Some(own) = self.transactors.get(id)
            && (is_v2 && own.last_epoch == Some(producer.1))
            && matches!(own.phase, Phase::Ended { .. })
        {
            return (own.phase == ended).then_some(own.producer).ok_or(InvalidTxnState);
        }
        let own = self.transactor(id, producer)?;
        match own.phase {
            Phase::Ongoing { .. } => {}
            _ if is_v2 && !committed => {}
            phase if !is_v2 && phase == ended => return Ok(producer),
            _ => return Err(InvalidTxnState),
        }
        if is_v2 {
            own.raise_epoch(true);
        }
        let next = own.producer;
        self.write_markers(id, committed);
        Ok(next)
    }

    /// Aborts the open transaction, and fences its producer.
    pub(crate) fn oust(&mut self, id: &str) {
        self.transactors.get_mut(id).into_iter().for_each(|own| own.raise_epoch(own.is_v2));
        self.write_markers(id, false);
    }

    fn write_markers(&mut self, id: &str, committed: bool) {
        let now_ms = self.clock.now_ms();
        let Some(own) = self.transactors.get_mut(id) else { return };
        own.phase = Phase::Ended { committed };
        let (producer, groups) = (own.producer, std::mem::take(&mut own.groups));
        for (topic, index) in std::mem::take(&mut own.partitions) {
            if let Some(partition) = self.partition(&topic, index) {
                partition.log.mark(producer, committed, now_ms);
            }
        }
        for group in groups {
            let group = self.group(&group);
            let pending = group.pending.remove(&producer.0).filter(|_| committed);
            for (key, offset) in pending.into_iter().flatten() {
                group.commit(key, offset);
            }
        }
    }
}
