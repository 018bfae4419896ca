//! Staggered attempts: the next begins when the last has failed or is slow, and none is ended
//! early, so a dead or silent peer costs only a moment.

use std::future::Future;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{now, sleep_until};

/// Gives the first success, or else every failure. Each attempt comes with the time that it has
/// to itself.
pub(crate) async fn race<T, F>(attempts: Vec<(Duration, F)>) -> Result<T, Vec<Error>>
where
    F: Future<Output = Result<T>>,
{
    let mut waiting = attempts.into_iter();
    let (mut running, mut failures) = (FuturesUnordered::new(), Vec::new());
    loop {
        let next_at = waiting.next().map(|(patience, attempt)| {
            running.push(attempt);
            now() + patience
        });
        tokio::select! {
            biased;
            finished = running.next() => match finished {
                Some(Ok(value)) => return Ok(value),
                Some(Err(error)) => failures.push(error),
                None => return Err(failures),
            },
            () = sleep_until(next_at) => {}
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
