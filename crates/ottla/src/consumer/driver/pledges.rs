//! Telling a transaction what to commit for its input, and in whose name.

use std::sync::Arc;

use super::Driver;
use crate::consumer::input::Claims;
use crate::error::{Error, ErrorKind, Result};
use crate::group::offsets::{Offsets, Pledge};

impl Driver {
    /// An answer waits for a plain commit in flight, and while the member is joining.
    pub(super) fn answer_pledges(&mut self) {
        let member = self.membership().map(|membership| membership.credentials());
        let is_quiet = self.keeper.as_ref().is_some_and(|keeper| !keeper.commits.is_in_flight());
        for (claims, caller) in std::mem::take(&mut self.pledges) {
            let offsets = self.offsets_after(&claims);
            if offsets.is_ok() && (!is_quiet || member == Some(None)) && !caller.is_closed() {
                self.pledges.push((claims, caller));
                continue;
            }
            let _ = caller.send(offsets.map(|offsets| Pledge {
                group: self.group().unwrap_or_default().into(),
                member: member.clone().flatten(),
                instance_id: self.inbox.settings.group.instance_id.clone(),
                offsets,
            }));
        }
    }

    fn offsets_after(&self, claims: &Claims) -> Result<Offsets> {
        let offsets = claims.iter().map(|(feed, claims)| {
            let name = &feed.name;
            let owned = self.partitions.owned.get(name).filter(|o| Arc::ptr_eq(&o.feed, feed));
            let gone = || Error::new(ErrorKind::NotAssigned, format!("{name} was taken away"));
            let commit = owned.ok_or_else(gone).and_then(|o| Ok(o.commit_at(feed.pledge(claims)?)));
            Ok((name.clone(), commit.map_err(|error| error.about(name))?))
        });
        offsets.collect()
    }
}
