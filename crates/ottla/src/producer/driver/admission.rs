//! Under which producer id and epoch a partition may send, and whether its transaction lets it.

use std::time::Instant;

use super::Driver;
use crate::error::{Error, ErrorKind};
use crate::producer::slot::SlotId;

impl Driver {
    /// For a partition that holds records. Gives false if they must wait, and then asks for what
    /// they wait for.
    pub(super) fn admit(&mut self, id: SlotId) -> bool {
        let Some(queue) = self.queues.get_mut(&id) else { return false };
        let Some(session) = &self.session else {
            let numbered = queue.machine.on_identity(self.identity.current);
            if !numbered {
                self.identity.renew();
            }
            return numbered;
        };
        // A partition without a leader may not exist, and would spoil the enrolment of the others.
        let offered = queue.leader.and_then(|_| session.admit(&queue.name));
        if offered.is_none() && session.has_partitions_to_enrol() {
            self.identity.renew();
        }
        queue.machine.on_admitted(offered)
    }

    /// Fails what a partition holds for a transaction that can only abort. Gives true if it is one.
    pub(super) fn void(&mut self, id: SlotId, now: Instant) -> bool {
        let (Some(session), Some(queue)) = (self.session.clone(), self.queues.get(&id)) else {
            return false;
        };
        if queue.machine.gap_under().is_some_and(|under| session.on_gap(under))
            && !queue.machine.is_idle()
        {
            let message = format!("{} cannot go on under this producer epoch", queue.name);
            let error = Error::new(ErrorKind::Connection, message).about(&queue.name);
            session.fail(&error.because(queue.machine.last_error().cloned()));
        }
        let Some(error) = session.doom() else { return false };
        self.collect(id, |_| true);
        self.queues
            .get_mut(&id)
            .into_iter()
            .for_each(|q| q.machine.on_hopeless(now, false, &error));
        true
    }
}
