//! Puts a question to whichever broker answers first, in the order that `bootstrap` gives.

use std::sync::Arc;

use parking_lot::Mutex;

use super::bootstrap::{Candidate, Reach, Rotation};
use super::{Broker, Lane, Snapshot};
use crate::error::Result;
use crate::net::{Connection, Net, all_failed, race};
use crate::runtime::now;
use crate::types::Address;

pub(super) struct Roster {
    control: Lane,
    rotation: Mutex<Rotation>,
}

impl Roster {
    pub(super) fn new(net: Arc<Net>, seeds: Vec<Address>) -> Self {
        let rotation = Mutex::new(Rotation::new(seeds, net.runtime.random()));
        Self { control: Lane::new(net, "control"), rotation }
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
            self.rotation.lock().on_answer(Some(broker.id), Default::default());
        }
    }

    pub(super) async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        snapshot: &Snapshot,
        reach: Reach,
        question: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let (candidates, question) =
            (self.rotation.lock().candidates(now(), snapshot, reach), &question);
        let attempts = candidates.into_iter().map(|(patience, candidate)| {
            (patience, async move {
                let (id, connection) = match candidate {
                    Candidate::Known(broker) => {
                        self.rotation.lock().on_asked(now(), broker.id);
                        (Some(broker.id), self.control.connect(&broker).await?)
                    }
                    Candidate::Seed(address) => (None, self.control.dial_seed(&address).await?),
                };
                let asked = now();
                let answer = question(connection).await?;
                self.rotation.lock().on_answer(id, now() - asked);
                Ok(answer)
            })
        });
        race(attempts.collect()).await.map_err(|failures| {
            self.rotate();
            all_failed("no broker answered", failures)
        })
    }
}
