//! Saying why a command waits, so that nobody needs its log for that.

use std::time::Duration;

use ottla::Health;
use tokio::task::JoinHandle;

use crate::terminal::escaped;

/// Trouble that passes sooner is not worth a word, and a missing topic is an error by then.
const PATIENCE: Duration = Duration::from_secs(8);
const REPEAT_AFTER: Duration = Duration::from_secs(30);

/// From now on, trouble that lasts is written to standard error, unless the task is aborted.
pub(crate) fn watch(mut health: Health) -> JoinHandle<()> {
    tokio::spawn(async move {
        loop {
            while health.trouble.is_none() {
                health = health.changed().await;
            }
            let mut patience = PATIENCE;
            while tokio::time::timeout(patience, until_well(&mut health)).await.is_err() {
                health.trouble.iter().for_each(|why| {
                    eprintln!("ottla: still waiting: {}", escaped(&why.to_string()))
                });
                patience = REPEAT_AFTER;
            }
        }
    })
}

async fn until_well(health: &mut Health) {
    while health.trouble.is_some() {
        *health = health.changed().await;
    }
}
