//! The task that reports a client's metrics at a steady pace, and once more when the client ends.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Result, check_duration};
use crate::net::Net;
use crate::runtime::OwnedTask;
use crate::stats::{Metrics, export};

struct Reporter {
    net: Arc<Net>,
    last: Metrics,
}

impl Reporter {
    fn report(&mut self) {
        let now = self.net.runtime.stats.snapshot();
        export(&self.net.settings.client_id, &now, &self.last);
        self.last = now;
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.report();
    }
}

pub(super) fn start(net: Arc<Net>, every: Duration) -> Result<OwnedTask> {
    check_duration("the time between reports (report.metrics.interval.ms)", every)?;
    let runtime = net.runtime.clone();
    let mut reporter = Reporter { net, last: Metrics::default() };
    Ok(runtime.spawn_owned(async move {
        loop {
            reporter.report();
            tokio::time::sleep(every).await;
        }
    }))
}
