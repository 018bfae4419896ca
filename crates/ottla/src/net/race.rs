//! Staggered attempts: the next begins when the last has failed or is slow, and none is ended
//! early, so a dead or silent peer costs only a moment.

use std::future::Future;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::backoff::STAGGER;
use crate::error::{Error, ErrorKind, Result};

const MOST_DOUBLINGS: usize = 4;

/// Gives the first success, or else every failure. Each attempt comes with its patience: a future
/// that ends when the attempt has had long enough to itself.
pub(crate) async fn race<T, P: Future>(
    attempts: Vec<(impl FnOnce() -> P, impl Future<Output = Result<T>>)>,
) -> Result<T, Vec<Error>> {
    let mut waiting = attempts.into_iter();
    let (mut running, mut failures) = (FuturesUnordered::new(), Vec::new());
    loop {
        let patience = waiting.next().map(|(patience, attempt)| {
            running.push(attempt);
            patience()
        });
        // When several attempts are slow the link is the likely cause, and more would only crowd it.
        let crowd = running.len().saturating_sub(2).min(MOST_DOUBLINGS);
        let out_of_patience = async {
            match patience {
                Some(patience) => {
                    if crowd > 0 {
                        tokio::time::sleep(STAGGER * (1 << crowd)).await;
                    }
                    patience.await;
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            finished = running.next() => match finished {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => failures.push(error),
                None => return Err(failures),
            },
            _ = out_of_patience => {}
        }
    }
}

/// One error that names every failure.
pub(crate) fn all_failed(what: &str, mut failures: Vec<Error>) -> Error {
    if failures.len() == 1 {
        return failures.remove(0);
    }
    let mut causes: Vec<String> = failures.iter().map(Error::to_string).collect();
    causes.sort();
    let kinds = || failures.iter().map(Error::kind);
    let shared = kinds().next().filter(|&first| kinds().all(|kind| kind == first));
    let is_telling = |kind: &_| matches!(kind, ErrorKind::WrongCluster | ErrorKind::Authentication);
    let kind = kinds().find(is_telling).or(shared);
    Error::new(kind.unwrap_or(ErrorKind::Connection), format!("{what}: {}", causes.join("; ")))
}
