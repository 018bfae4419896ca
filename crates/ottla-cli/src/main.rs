//! The `ottla` command. It uses only the library's public API.

mod cluster;
mod connection;
mod consume;
mod demo;
mod doctor;
mod failure;
mod files;
mod groups;
mod habits;
mod help;
mod json;
mod kcat;
mod lines;
mod manage;
mod metadata;
mod notices;
mod output;
mod perf;
mod print;
mod produce;
mod runtime;
mod schemas;
mod selection;
mod signals;
mod table;
mod terminal;
mod topics;
mod values;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use connection::Connection;
use failure::{Failure, Result};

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
    /// Print no warnings about settings
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = "Connection")]
    quiet: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Produce and consume while a broker and a group member are killed, and count what is lost
    Demo {
        #[command(flatten)]
        output: output::Output,
    },
    /// Run an in-memory cluster for tests, and print its bootstrap list
    Cluster(cluster::Args),
    /// Say why a client cannot work: try each address step by step, and check this user's rights
    Doctor(doctor::Args),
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
    #[command(flatten)]
    Manage(manage::Command),
    /// Take kcat's command line, as the program also does when it is named `kcat`
    #[command(after_help = "Example:\n  ottla kcat -b localhost:9092 -L")]
    Kcat,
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
    let arguments = Vec::from_iter(std::env::args_os());
    if let Some(arguments) = kcat::arguments(&arguments) {
        return kcat::main(arguments);
    }
    let arguments = commands_first(arguments);
    let matches = command_line()
        .try_get_matches_from(&arguments)
        .unwrap_or_else(|error| habits::with_advice(error, &arguments).exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let level = match cli.verbose {
        _ if cli.quiet => "off",
        0 => "ottla::properties=warn",
        1 => "ottla=info",
        _ => "ottla=debug",
    };
    let outcome = runtime::run(level, run(cli));
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn command_line() -> clap::Command {
    help::hand_down_examples(Cli::command(), "ottla")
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
        Command::Demo { output } => demo::run(&connection, output).await,
        Command::Cluster(_) if connection.is_given() => Err(Failure::Usage(
            "`cluster` connects to nothing, so it takes no -b, -X or -F".to_owned(),
        )),
        Command::Cluster(args) => cluster::run(args).await,
        Command::Doctor(args) => doctor::run(&connection, args).await,
        Command::Metadata(args) => metadata::run(&connection, args).await,
        Command::Produce(args) => produce::run(&connection, args).await,
        Command::Consume(args) => consume::run(&connection, args).await,
        Command::Topics(command) => topics::run(&connection, command).await,
        Command::Groups(command) => groups::run(&connection, command).await,
        Command::Manage(command) => manage::run(&connection, command).await,
        Command::Kcat => Err(Failure::Usage("`kcat` must be the first argument".to_owned())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ottla", &mut script);
            table::say(String::from_utf8_lossy(&script))
        }
        Command::Perf(command) => perf::run(&connection, command).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(command: &clap::Command, path: &str) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = Vec::from_iter(help.lines().filter(|line| help::runs(line, path)));
        assert!(!examples.is_empty(), "`{path}` has no example");
        // These two print another program's format, and take its arguments.
        if !["ottla kcat", "ottla completions"].contains(&path) {
            for example in examples {
                let words = example.split_whitespace().skip_while(|word| *word != "ottla");
                let words = words.take_while(|word| !["#", "<", ">", "|"].contains(word));
                // A quoted argument with a space in it would need a shell to split it.
                let words =
                    words.take_while(|word| *word != "-f").map(|word| word.trim_matches('\''));
                assert!(Cli::try_parse_from(words).is_ok(), "{example}");
            }
            let has_json = command.get_arguments().any(|argument| argument.get_id() == "json");
            assert!(has_json || command.has_subcommands(), "`{path}` has no --json");
        }
        for child in command.get_subcommands().filter(|child| child.get_name() != "help") {
            check(child, &format!("{path} {}", child.get_name()));
        }
    }

    #[test]
    fn every_command_has_json_and_an_example_that_parses() {
        let mut command = command_line();
        command.build();
        check(&command, "ottla");
    }
}
