//! Getting a producer id, from any broker.

use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ottla_wire::messages::{ApiKey, InitProducerIdRequest};

use super::partition::Identity;
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::error::{Error, Refusal, Result};
use crate::runtime::{finish, now, sleep_until};

pub(super) struct IdentitySource {
    pub(super) current: Option<Identity>,
    /// Why the last attempt failed.
    pub(super) trouble: Option<Error>,
    cluster: Cluster,
    backoff: Backoff,
    retry_at: Instant,
    asking: Option<BoxFuture<'static, Result<Identity>>>,
}

impl IdentitySource {
    pub(super) fn new(cluster: Cluster) -> Self {
        let backoff = cluster.runtime().backoff();
        Self { current: None, trouble: None, cluster, backoff, retry_at: now(), asking: None }
    }

    /// Asks for a new id, unless that is under way.
    pub(super) fn renew(&mut self) {
        self.current = None;
        self.asking.get_or_insert_with(|| ask(self.cluster.clone(), self.retry_at).boxed());
    }

    /// Ends when an attempt has. It is cancel-safe.
    pub(super) async fn answered(&mut self) {
        let outcome = finish(&mut self.asking).await;
        match &outcome {
            Ok(Identity { id, .. }) => tracing::debug!(id, "got a producer id"),
            Err(error) => tracing::debug!(%error, "cannot get a producer id"),
        }
        self.retry_at = now() + self.backoff.next();
        (self.current, self.trouble) = (outcome.as_ref().ok().copied(), outcome.err());
    }
}

async fn ask(cluster: Cluster, not_before: Instant) -> Result<Identity> {
    if not_before > now() {
        sleep_until(Some(not_before)).await;
    }
    let request = |_| {
        InitProducerIdRequest::default()
            .with_transactional_id(None)
            .with_transaction_timeout_ms(i32::MAX)
    };
    let answer = cluster.ask_any(request).await?;
    Refusal::check(ApiKey::InitProducerId, answer.error_code).inspect_err(|_| cluster.rotate())?;
    Ok(Identity { id: answer.producer_id.0, epoch: answer.producer_epoch })
}
