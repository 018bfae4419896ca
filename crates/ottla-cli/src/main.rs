//! The `ottla` command. It uses only the library's public API.

mod cluster;
mod connection;
mod consume;
mod demo;
mod failure;
mod format;
mod groups;
mod json;
mod lines;
mod metadata;
mod notices;
mod perf;
mod produce;
mod signals;
mod table;
mod terminal;
mod topics;
mod values;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use connection::Connection;
use failure::{Failure, Result};
use tracing_subscriber::EnvFilter;

/// Produce to, consume from and inspect Apache Kafka.
#[derive(Parser)]
#[command(
    name = "ottla",
    version,
    after_help = "Examples:
  ottla demo
  echo hello | ottla produce -b localhost:9092 -t greetings
  ottla consume -b localhost:9092 -t greetings -e
  ottla groups describe billing -F client.properties

Exit status: 0 success, 1 failure, 2 wrong usage."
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
    /// Manage consumer groups and share groups
    #[command(subcommand)]
    Groups(groups::Command),
    /// Measure rate, CPU, memory and latency
    #[command(subcommand)]
    Perf(perf::Command),
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(ottla completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse_from(commands_first(std::env::args_os().collect()));
    let level =
        ["ottla::properties=warn", "ottla=info", "ottla=debug"][usize::from(cli.verbose).min(2)];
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

/// Moves the names of subcommands in front of the options. Otherwise clap would drop a `-X`
/// before a subcommand in favour of one after it.
fn commands_first(mut args: Vec<OsString>) -> Vec<OsString> {
    const WITH_VALUE: [&str; 5] = ["-b", "-X", "-F", "--bootstrap-server", "--command-config"];
    let cli = Cli::command();
    let (mut level, mut front) = (&cli, 1);
    for index in 1..args.iter().position(|arg| arg == "help").unwrap_or(args.len()) {
        let is_value = WITH_VALUE.iter().any(|option| args[index - 1] == **option);
        if let Some(next) = level.find_subcommand(&args[index]).filter(|_| !is_value) {
            args[front..=index].rotate_right(1);
            (level, front) = (next, front + 1);
        }
    }
    args
}

async fn run(Cli { connection, command, .. }: Cli) -> Result<()> {
    match command {
        Command::Demo => demo::run(&connection).await,
        Command::Cluster(_) if connection.is_given() => Err(Failure::Usage(
            "`cluster` connects to nothing, so it takes no -b, -X or -F".to_owned(),
        )),
        Command::Cluster(args) => cluster::run(args).await,
        Command::Metadata(args) => metadata::run(&connection, args).await,
        Command::Produce(args) => produce::run(&connection, args).await,
        Command::Consume(args) => consume::run(&connection, args).await,
        Command::Topics(command) => topics::run(&connection, command).await,
        Command::Groups(command) => groups::run(&connection, command).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ottla", &mut script);
            table::say(String::from_utf8_lossy(&script))
        }
        Command::Perf(command) => perf::run(&connection, command).await,
    }
}
