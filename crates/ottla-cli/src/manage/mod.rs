//! The commands that stand for Kafka's shell scripts, other than those for topics and groups.

mod acls;
mod configs;
mod nodes;
mod partitions;
mod quotas;
mod transactions;
mod users;

use crate::connection::Connection;
use crate::failure::Result;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show and change the settings of topics, brokers, groups and client metrics
    Configs(Family<configs::Command>),
    /// Show and change who may do what
    Acls(Family<acls::Command>),
    /// Manage SCRAM users
    Users(Family<users::Users>),
    /// Manage delegation tokens
    Tokens(Family<users::Tokens>),
    /// Show and change the quotas of users, clients and addresses
    Quotas(Family<quotas::Command>),
    /// Move replicas, and elect leaders
    Partitions(Family<partitions::Command>),
    /// Show and end transactions
    Transactions(Family<transactions::Command>),
    /// Show each replica's directory and size
    LogDirs(nodes::LogDirs),
    /// Show and change the controllers' quorum
    Quorum(Family<nodes::Quorum>),
    /// Show and change the levels of the cluster's features
    Features(Family<nodes::Features>),
}

/// Subcommands that all take `--json`.
#[derive(clap::Args)]
pub(crate) struct Family<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(connection: &Connection, command: Command) -> Result<()> {
    let admin = &connection.connect().await?.admin();
    match command {
        Command::Configs(Family { command, output }) => configs::run(admin, command, output).await,
        Command::Acls(Family { command, output }) => acls::run(admin, command, output).await,
        Command::Users(Family { command, output }) => users::users(admin, command, output).await,
        Command::Tokens(Family { command, output }) => users::tokens(admin, command, output).await,
        Command::Quotas(Family { command, output }) => quotas::run(admin, command, output).await,
        Command::Partitions(Family { command, output }) => {
            partitions::run(admin, command, output).await
        }
        Command::Transactions(Family { command, output }) => {
            transactions::run(admin, command, output).await
        }
        Command::LogDirs(args) => nodes::log_dirs(admin, args).await,
        Command::Quorum(Family { command, output }) => nodes::quorum(admin, command, output).await,
        Command::Features(Family { command, output }) => {
            nodes::features(admin, command, output).await
        }
    }
}
