//! The thread that drives a blocking client's tasks, sockets and timers.

use std::io;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use tokio::runtime::{Builder, EnterGuard, Handle};
use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result};

/// The thread ends with the last clone.
#[derive(Debug, Clone)]
pub(super) struct Background {
    handle: Handle,
    thread: ThreadId,
    _keep_running: Arc<oneshot::Sender<()>>,
}

impl Background {
    pub(super) fn start() -> Result<Self> {
        Self::spawn_thread().map_err(|error| {
            Error::new(ErrorKind::Closed, format!("cannot start the client's thread: {error}"))
        })
    }

    fn spawn_thread() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (keep_running, dropped) = oneshot::channel();
        let spawned =
            thread::Builder::new().name("ottla".into()).spawn(move || runtime.block_on(dropped))?;
        Ok(Self { handle, thread: spawned.thread().id(), _keep_running: Arc::new(keep_running) })
    }

    pub(super) fn enter(&self) -> EnterGuard<'_> {
        self.handle.enter()
    }

    /// Polls `future` on the calling thread.
    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.handle.block_on(future)
    }

    /// For `drop`, where a panic may abort the process. Tokio panics if a task blocks, so where there may
    /// be one, `future` is polled on a thread of its own.
    pub(super) fn block_on_anywhere(
        &self,
        future: impl Future<Output = Result<()>> + Send,
    ) -> Result<()> {
        if Handle::try_current().is_err_and(|error| error.is_missing_context()) {
            return self.block_on(future);
        }
        let failed = |why: &str| Error::new(ErrorKind::Closed, format!("cannot wait: {why}"));
        if thread::current().id() == self.thread {
            return Err(failed("this is the client's own thread"));
        }
        thread::scope(|scope| {
            let waiter = thread::Builder::new()
                .spawn_scoped(scope, || self.block_on(future))
                .map_err(|error| failed(&error.to_string()))?;
            waiter.join().map_err(|_| failed("the thread has panicked"))?
        })
    }
}
