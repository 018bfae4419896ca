//! What every command runs in.

use std::io::IsTerminal;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::failure::Result;

/// `level` is the log's filter, unless `RUST_LOG` is set.
pub(crate) fn run(level: &str, command: impl Future<Output = Result<()>>) -> Result<()> {
    let filter = std::env::var("RUST_LOG").ok().and_then(|given| given.parse::<Targets>().ok());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    let filter = filter.or_else(|| level.parse().ok()).unwrap_or_default();
    // At the level `trace` it dumps each request to a Schema Registry, with the password.
    let filter = filter.with_target("ureq_proto::util", LevelFilter::OFF);
    tracing_subscriber::registry().with(filter).with(lines).init();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not keep the command from ending.
    runtime.shutdown_background();
    outcome
}
