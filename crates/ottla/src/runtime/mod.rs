//! What the client takes from its surroundings: tasks, time, randomness and memory. A simulation
//! replaces them all here, and no other module reaches for them.

mod budget;
mod buffers;
mod clock;
mod codecs;
mod retrying;
mod tasks;

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::backoff::{Backoff, RetryPolicy};
use crate::error::{Error, ErrorKind, Result};
use crate::stats::Stats;
pub(crate) use budget::{Budget, Charge};
pub(crate) use buffers::{BufferPool, PooledBuffer};
pub(crate) use clock::{now, since_epoch, sleep_until};
pub(crate) use codecs::Codecs;
use retrying::Retrying;
use tasks::await_user_code;
pub(crate) use tasks::{OwnedTask, blocking, detached, finish, panic_text};

/// Where the simulated wall clock starts: 2030-01-01.
const SIMULATED_START_MS: i64 = 1_893_456_000_000;

/// One for each client, shared by everything that is made from it.
pub(crate) struct Runtime {
    pub(crate) retry: RetryPolicy,
    pub(crate) buffers: Arc<BufferPool>,
    pub(crate) codecs: Codecs,
    pub(crate) stats: Stats,
    pub(crate) retrying: Retrying,
    handle: Handle,
    random: Mutex<SmallRng>,
    /// When the simulation began, if this is one.
    simulated_since: Option<Instant>,
    /// A permit for each core, held by a heavy job while it runs.
    job_permits: Arc<Semaphore>,
}

impl Runtime {
    /// With a `seed`, this is a simulation.
    pub(crate) fn new(retry: RetryPolicy, seed: Option<u64>) -> Result<Self> {
        let handle = Handle::try_current()
            .map_err(|_| Error::invalid("a client must be built inside a tokio runtime"))?;
        let buffers = Arc::new(BufferPool::default());
        let random = match seed {
            Some(seed) => SmallRng::seed_from_u64(seed),
            None => rand::make_rng(),
        };
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Ok(Self {
            retry,
            codecs: Codecs::new(buffers.clone()),
            stats: Stats::default(),
            retrying: Retrying::default(),
            buffers,
            handle,
            random: Mutex::new(random),
            simulated_since: seed.map(|_| now()),
            job_permits: Arc::new(Semaphore::new(cores)),
        })
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub(crate) fn wall_ms(&self) -> i64 {
        let (start, elapsed) = match self.simulated_since {
            Some(since) => (SIMULATED_START_MS, now() - since),
            None => (0, since_epoch()),
        };
        start + elapsed.as_secs() as i64 * 1000 + i64::from(elapsed.subsec_millis())
    }

    pub(crate) fn random(&self) -> u64 {
        self.random.lock().random()
    }

    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(&self.retry, self.random())
    }

    /// Starts a task that ends by itself.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.handle.spawn(task);
    }

    /// Starts a task that ends with its handle.
    pub(crate) fn spawn_owned(&self, task: impl Future<Output = ()> + Send + 'static) -> OwnedTask {
        OwnedTask::new(&self.handle.spawn(task))
    }

    /// Runs work that computes. Heavy work goes to a blocking thread, at most one for each core,
    /// so that it delays no heartbeat; light work, and all work in a simulation, runs in place.
    pub(crate) fn job<T: Send + 'static>(
        &self,
        heavy: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        if !heavy || self.simulated_since.is_some() {
            return async { Ok(work()) }.boxed();
        }
        let handle = self.handle.clone();
        let permits = self.job_permits.clone();
        // The job waits for its permit in a task of its own. In the caller's future it could be given
        // one and then not be polled, and so keep that permit from everyone.
        let task = self.handle.spawn(async move {
            let permit = permits.acquire_owned().await;
            let work_with_permit = move || {
                let _permit = permit;
                work()
            };
            handle.spawn_blocking(work_with_permit).await
        });
        let owned = OwnedTask::new(&task);
        Box::pin(async move {
            let _owned = owned;
            task.await.flatten().map_err(|error| {
                Error::new(ErrorKind::Closed, format!("a background job ended early: {error}"))
            })
        })
    }

    /// Runs the application's async code in a task of its own, which ends with the returned future.
    pub(crate) fn user_task<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        who: &'static str,
        limit: Duration,
        task: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        await_user_code(who, limit, self.handle.spawn(task))
    }

    /// Runs the application's blocking code on a thread of its own, except in a simulation.
    pub(crate) async fn user_work<T: Send + 'static>(
        &self,
        who: &'static str,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        match self.simulated_since {
            Some(_) => self.user_task(who, limit, async { work() }).await,
            None => await_user_code(who, limit, self.handle.spawn_blocking(work)).await,
        }
    }

    /// Repeats a one-off call under the retry policy, for as long as its failures are retriable.
    pub(crate) async fn retry_under<T, F: Future<Output = Result<T>>>(
        &self,
        policy: RetryPolicy,
        what: &str,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let deadline = now() + policy.deadline;
        let mut backoff = Backoff::new(&policy, self.random());
        let mut last_error = None;
        let mut attempts = 0;
        let retrying = self.retrying.begin();
        loop {
            attempts += 1;
            let error = match tokio::time::timeout_at(deadline.into(), attempt()).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(error)) => error,
                Err(_) => return Err(policy.timed_out(what).because(last_error)),
            };
            self.stats.on_error(&error);
            // A refused login can be retriable, so that buffered records outlive a change of
            // credentials. The caller of a one-off call wants to hear of it at once.
            let is_final = !error.is_retriable() || error.kind() == ErrorKind::Authentication;
            if is_final || attempts >= policy.attempts {
                return Err(error.context(format_args!("cannot {what}")));
            }
            self.stats.on_retry();
            retrying.on_failure(what, &error);
            let retry_at = now() + backoff.after(error.broker_error());
            sleep_until(Some(retry_at.min(deadline))).await;
            last_error = Some(error);
            if now() >= deadline {
                return Err(policy.timed_out(what).because(last_error));
            }
        }
    }
}

#[cfg(test)]
impl Runtime {
    /// For unit tests that start no task. One that they did start would never run.
    pub(crate) fn for_test() -> Arc<Self> {
        let idle = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let _entered = idle.enter();
        Arc::new(Self::new(RetryPolicy::default(), Some(0)).unwrap())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn jobs_that_nobody_awaits_keep_no_other_waiting() {
        let runtime = Runtime::new(RetryPolicy::default(), None).unwrap();
        let mut neglected: Vec<_> = (0..1000).map(|_| runtime.job(true, || ())).collect();
        for job in &mut neglected {
            drop(job.now_or_never());
        }
        let job = tokio::time::timeout(Duration::from_secs(60), runtime.job(true, || 7));
        assert_eq!(job.await.unwrap().unwrap(), 7);
    }
}
