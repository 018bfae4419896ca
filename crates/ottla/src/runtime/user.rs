//! Running the application's code, which may block, hang or panic, apart from the drivers.

use std::any::Any;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::{OwnedTask, Runtime};
use crate::error::{Error, ErrorKind, Result};

impl Runtime {
    /// Runs `task` in a task of its own, which ends with the returned future.
    pub(crate) fn user_task<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        who: &'static str,
        limit: Duration,
        task: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        outcome(who, limit, self.handle.spawn(task))
    }

    /// Runs `work` on a thread of its own, except in a simulation.
    pub(crate) async fn user_work<T: Send + 'static>(
        &self,
        who: &'static str,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        match self.simulated_since {
            Some(_) => self.user_task(who, limit, async { work() }).await,
            None => outcome(who, limit, self.handle.spawn_blocking(work)).await,
        }
    }
}

fn outcome<T>(
    who: &'static str,
    limit: Duration,
    task: JoinHandle<T>,
) -> impl Future<Output = Result<T>> {
    let owned = OwnedTask(task.abort_handle());
    async move {
        let _owned = owned;
        let what = match tokio::time::timeout(limit, task).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.try_into_panic().map_or("was cancelled".into(), panic_text),
            Err(_) => format!("did not end within {limit:?}"),
        };
        Err(Error::new(ErrorKind::Application, format!("{who} {what}")))
    }
}

/// Runs file I/O away from the async threads. It carries on if the future is dropped.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Runs `task` to its end, whether or not the returned future is kept. It must bound its own time.
pub(crate) fn detached(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(task)
}

pub(crate) fn panic_text(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or(panic.downcast_ref::<String>().map(String::as_str));
    text.map_or("panicked".into(), |text| format!("panicked: {text}"))
}
