//! What every command runs in.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

use crate::failure::Result;

/// `level` is the log's filter, unless `RUST_LOG` is set.
pub(crate) fn run(level: &str, command: impl Future<Output = Result<()>>) -> Result<()> {
    let mut filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
    // At the level `trace` it dumps each request to a Schema Registry, with the password.
    if let Ok(no_dumps) = "ureq_proto::util=off".parse() {
        filter = filter.add_directive(no_dumps);
    }
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not keep the command from ending.
    runtime.shutdown_background();
    outcome
}
