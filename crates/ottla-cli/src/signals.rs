//! SIGINT and SIGTERM. The first asks the command to wind up, and a second ends it at once.

use std::time::Duration;

use tokio::sync::oneshot;

use crate::failure::Result;

/// Starts to listen now, and gives a future that ends at the first signal.
pub(crate) fn interrupted() -> Result<impl Future<Output = ()> + Send> {
    let (mut signals, (tell, told)) = (Signals::listen()?, oneshot::channel());
    tokio::spawn(async move {
        signals.next().await;
        let _ = tell.send(());
        if tokio::time::timeout(Duration::from_secs(2), signals.next()).await.is_err() {
            eprintln!("ottla: finishing what is under way; a second Ctrl-C gives that up");
            signals.next().await;
        }
        eprintln!("ottla: interrupted again, so not waiting to finish");
        std::process::exit(1);
    });
    Ok(async { drop(told.await) })
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            biased;
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
