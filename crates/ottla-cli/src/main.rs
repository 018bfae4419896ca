//! The `ottla` command. It uses only the library's public API.

mod cluster;
mod connection;
mod consume;
mod demo;
mod failure;
mod format;
mod json;
mod lines;
mod metadata;
mod perf;
mod produce;
mod signals;
mod topics;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use connection::Connection;
use failure::{Failure, Result};
use tracing_subscriber::EnvFilter;

/// Produce to, consume from and inspect Apache Kafka.
#[derive(Parser)]
#[command(
    name = "ottla",
    version,
    after_help = "Exit status: 0 success, 1 failure, 2 wrong usage."
)]
struct Cli {
    #[command(flatten)]
    connection: Connection,
    /// Log to standard error; repeat for more. RUST_LOG overrides it
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Connection")]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Produce and consume while a broker and a group member are killed, and count what is lost
    Demo,
    /// Run an in-memory cluster for tests, and print its bootstrap list
    Cluster(cluster::Args),
    /// Show brokers, topics, leaders and replicas
    Metadata(metadata::Args),
    /// Write one record for each line of standard input
    Produce(produce::Args),
    /// Print records
    Consume(consume::Args),
    /// Manage topics
    #[command(subcommand)]
    Topics(topics::Command),
    /// Measure rate, CPU, memory and latency
    #[command(subcommand)]
    Perf(perf::Command),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = ["off", "ottla=info", "ottla=debug"][usize::from(cli.verbose).min(2)];
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level)),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    let outcome = tokio::runtime::Runtime::new().map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // A name lookup that hangs must not keep the command from ending.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

async fn run(Cli { connection, command, .. }: Cli) -> Result<()> {
    match command {
        Command::Demo => demo::run(&connection).await,
        Command::Cluster(args) => cluster::run(args).await,
        Command::Metadata(args) => metadata::run(&connection, args).await,
        Command::Produce(args) => produce::run(&connection, args).await,
        Command::Consume(args) => consume::run(&connection, args).await,
        Command::Topics(command) => topics::run(&connection, command).await,
        Command::Perf(command) => perf::run(&connection, command).await,
    }
}
