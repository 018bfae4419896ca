//! `ottla topics`.

use ottla::NewTopic;

use crate::connection::{Connection, pair};
use crate::failure::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a topic
    Create {
        name: String,
        /// The default is the broker's
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// The default is the broker's
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// A topic setting, such as retention.ms=3600000; repeatable
        #[arg(long = "config", value_name = "K=V", value_parser = pair)]
        configs: Vec<(String, String)>,
    },
}

pub(crate) async fn run(connection: &Connection, command: Command) -> Result<()> {
    let Command::Create { name, partitions, replication_factor, configs } = command;
    let topic = partitions.into_iter().fold(NewTopic::new(&name), NewTopic::partitions);
    let topic = replication_factor.into_iter().fold(topic, NewTopic::replication_factor);
    let topic = configs.into_iter().fold(topic, |topic, (name, value)| topic.config(name, value));
    connection.connect().await?.admin().create_topic(topic).await?;
    eprintln!("created topic {name}");
    Ok(())
}
