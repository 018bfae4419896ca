//! Staggered attempts: the next begins when the last has failed or is slow, and none is ended
//! early, so a dead or silent peer costs only a moment.

use std::future::Future;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::backoff::STAGGER;
use crate::error::{Error, ErrorKind, Result};
use crate::types::Arrange;

const MAX_DOUBLINGS: usize = 4;

/// Gives the first success, or else every failure. Each attempt comes with its head start: a future
/// that ends when the attempt has had long enough to itself.
pub(crate) async fn race<T, H: Future>(
    attempts: Vec<(impl FnOnce() -> H, impl Future<Output = Result<T>>)>,
) -> Result<T, Vec<Error>> {
    let mut not_begun = attempts.into_iter();
    let mut running = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        let mut head_start = None;
        if let Some((make_head_start, attempt)) = not_begun.next() {
            running.push(attempt);
            head_start = Some(make_head_start());
        }
        // When several attempts are slow the link is the likely cause, and more would only crowd it.
        let doublings = running.len().saturating_sub(2).min(MAX_DOUBLINGS);
        let time_for_next = async {
            let Some(head_start) = head_start else { return std::future::pending().await };
            if doublings > 0 {
                tokio::time::sleep(STAGGER * (1 << doublings)).await;
            }
            head_start.await;
        };
        tokio::select! {
            biased;
            finished = running.next() => match finished {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => failures.push(error),
                None => return Err(failures),
            },
            () = time_for_next => {}
        }
    }
}

/// One error that names every failure.
pub(crate) fn all_failed(what: &str, mut failures: Vec<Error>) -> Error {
    if failures.len() == 1 {
        return failures.remove(0);
    }
    let mut causes: Vec<String> = failures.iter().map(Error::to_string).collect();
    causes.arrange();
    Error::new(common_kind(&failures), format!("{what}: {}", causes.join("; ")))
}

fn common_kind(failures: &[Error]) -> ErrorKind {
    let kinds: Vec<_> = failures.iter().map(Error::kind).collect();
    // One broker that was reached, and says what is wrong, counts for more than any that were not.
    let is_telling =
        |kind: &&_| matches!(kind, ErrorKind::WrongCluster | ErrorKind::Authentication);
    if let Some(kind) = kinds.iter().find(is_telling) {
        return *kind;
    }
    match kinds.split_first() {
        Some((first, others)) if others.iter().all(|kind| kind == first) => *first,
        _ => ErrorKind::Connection,
    }
}
