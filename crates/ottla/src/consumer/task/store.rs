//! Calling the application's offset store, and giving its results the form of a coordinator's.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::cluster::Cluster;
use crate::consumer::core::{OffsetRequest, OffsetResponse};
use crate::consumer::store::{OffsetStore, StoreContext, StoredOffset, StoredOffsets};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::group::offsets::{CommitOutcome, OffsetsToFetch};
use crate::rpc::offset_commit::{Commit, Offsets, Results};
use crate::rpc::offset_fetch::CommittedOffsets;
use crate::types::{Gather, OffsetAndEpoch, known};

pub(super) fn call(
    cluster: &Cluster,
    store: Arc<dyn OffsetStore>,
    context: StoreContext,
    request: OffsetRequest,
) -> BoxFuture<'static, OffsetResponse> {
    match request {
        OffsetRequest::Fetch(wanted) => {
            spawn(cluster, load(store, context, wanted)).map(OffsetResponse::Fetched).boxed()
        }
        OffsetRequest::Commit(commit) => spawn(cluster, save(store, context, commit.offsets))
            .map(|results| OffsetResponse::Committed(CommitOutcome::unsent(results)))
            .boxed(),
    }
}

async fn load(
    store: Arc<dyn OffsetStore>,
    context: StoreContext,
    wanted: OffsetsToFetch,
) -> Result<CommittedOffsets, BoxError> {
    let OffsetsToFetch { names, siblings, .. } = wanted;
    let mut found = store.load(&Vec::from_iter(names.clone()), &context).await?;
    if !siblings.is_empty() {
        let peeked = store.peek(&Vec::from_iter(siblings.clone()), &context).await?;
        found.extend(peeked.into_iter().filter(|(name, _)| siblings.contains(name)));
    }
    let mut offsets = CommittedOffsets::new();
    for name in names.into_iter().chain(siblings) {
        let stored = found.remove(&name);
        if let Some(StoredOffset { offset: offset @ ..0, .. }) = stored {
            return Err(format!("it gave the negative offset {offset} for {name}").into());
        }
        offsets.insert(name, Ok(stored.map(to_commit)));
    }
    Ok(offsets)
}

async fn save(
    store: Arc<dyn OffsetStore>,
    context: StoreContext,
    offsets: Offsets,
) -> Result<Results<()>, BoxError> {
    let mut stored = StoredOffsets::new();
    for (name, Commit { at, metadata }) in offsets {
        stored.insert(name, StoredOffset { offset: at.offset, leader_epoch: at.epoch, metadata });
    }
    store.save(&stored, &context).await?;
    Ok(stored.into_keys().map(|name| (name, Ok(()))).gather())
}

fn to_commit(StoredOffset { offset, leader_epoch, metadata }: StoredOffset) -> Commit {
    Commit { at: OffsetAndEpoch { offset, epoch: leader_epoch.and_then(known) }, metadata }
}

/// The application's code runs as a task of its own, so that a panic or a hang there is only an error.
fn spawn<T: Send + 'static>(
    cluster: &Cluster,
    call: impl Future<Output = Result<T, BoxError>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    let failed = Error::new(ErrorKind::OffsetStore, "the offset store failed");
    let timeout = cluster.net().settings.request_timeout;
    let outcome = cluster.runtime().user_task("it", timeout, call).map(|outcome| match outcome {
        Ok(result) => result.map_err(|error| failed.caused_by(error)),
        Err(error) => Err(failed.because(error)),
    });
    outcome.boxed()
}
