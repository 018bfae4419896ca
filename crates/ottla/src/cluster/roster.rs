//! Puts a question to whichever broker answers first, in the order that `bootstrap` gives.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::bootstrap::{Candidate, Reach, Rotation};
use super::{Broker, Lane, Snapshot};
use crate::error::Result;
use crate::net::{BOOTSTRAP, CONTROL, Connection, Net, all_failed, race};
use crate::runtime::{now, sleep_until};
use crate::types::Address;

pub(super) struct Roster {
    control: Lane,
    rotation: Mutex<Rotation>,
}

impl Roster {
    pub(super) fn new(net: Arc<Net>, seeds: Vec<Address>) -> Self {
        let rotation = Mutex::new(Rotation::new(seeds, net.runtime.random()));
        Self { control: Lane::new(net, CONTROL), rotation }
    }

    pub(super) fn net(&self) -> &Net {
        self.control.net()
    }

    pub(super) fn control(&self) -> &Lane {
        &self.control
    }

    pub(super) fn rotate(&self) {
        self.rotation.lock().rotate();
    }

    /// Keeps a connection to a seed that has turned out to be a known broker.
    pub(super) fn adopt(&self, broker: &Broker, connection: Connection) {
        if self.control.adopt(broker, connection) {
            self.rotation.lock().on_answer(Some(broker.id));
        }
    }

    pub(super) async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        snapshot: &Snapshot,
        reach: Reach,
        question: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let is_ailing = |broker: &Broker| self.net().peers.get(&broker.address).is_ailing(now());
        let ailing: Vec<_> = snapshot.all_brokers().filter(is_ailing).collect();
        let candidates =
            self.rotation.lock().candidates(now(), snapshot, reach, |b| ailing.contains(b));
        let (question, begun) = (&question, &Mutex::new(Vec::new()));
        let attempts = candidates.into_iter().map(|(patience, candidate)| {
            let (address, lane) = match &candidate {
                Candidate::Known(broker) => (broker.address.clone(), CONTROL),
                Candidate::Seed(address) => (address.clone(), BOOTSTRAP),
            };
            let patience = move || {
                begun.lock().push((address, lane));
                self.until_overdue(begun, patience)
            };
            (patience, async move {
                let (id, connection) = match candidate {
                    Candidate::Known(broker) => {
                        self.rotation.lock().on_asked(now(), broker.id);
                        (Some(broker.id), self.control.connect(&broker).await?)
                    }
                    Candidate::Seed(address) => (None, self.control.dial_seed(&address).await?),
                };
                let answer = question(connection).await?;
                self.rotation.lock().on_answer(id);
                Ok(answer)
            })
        });
        race(attempts.collect()).await.map_err(|failures| {
            self.rotate();
            all_failed("no broker answered", failures)
        })
    }

    /// Waits until all attempts that have begun are overdue.
    /// A broker that is far away, throttling or in the middle of a long response is not overdue. To
    /// ask another as well would only load the same link twice.
    async fn until_overdue(&self, begun: &Mutex<Vec<(Address, &str)>>, patience: Duration) {
        let mut limit = now() + patience;
        while now() < limit {
            sleep_until(Some(limit.min(now() + patience))).await;
            let begun = begun.lock().clone();
            let dues = begun
                .iter()
                .filter_map(|(address, lane)| self.net().peers.due_in_lane(address, lane));
            if let Some(due) = dues.max() {
                limit = due + patience;
            }
        }
    }
}
