//! `ottla configs`.

use ottla::admin::{Admin, ConfigChange, ConfigEntry, ConfigResource};
use serde_json::json;

use crate::connection::pair;
use crate::failure::{Failure, Result};
use crate::output::{Output, all_of};

/// Parts of the names of the settings by which a broker deletes records, or elects a leader that lacks some.
const MAY_LOSE_RECORDS: [&str; 6] =
    ["retention", "cleanup", "compaction", "cleanable", "unclean", "remote."];

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla configs describe -t orders --all -b localhost:9092
  ottla configs set -t orders max.message.bytes=2000000 -b localhost:9092
  ottla configs set -t orders retention.ms=3600000 --execute -b localhost:9092
  ottla configs unset --broker 1 log.cleaner.threads -b localhost:9092")]
pub(crate) enum Command {
    /// Show the settings that were made for it
    Describe {
        #[command(flatten)]
        targets: Targets,
        /// Include those that it inherits
        #[arg(long)]
        all: bool,
    },
    /// Set some, and leave the others as they are
    Set {
        #[command(flatten)]
        change: Change,
        /// The settings
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = pair)]
        values: Vec<(String, String)>,
    },
    /// Return some to what they would inherit
    Unset {
        #[command(flatten)]
        change: Change,
        /// The settings
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
pub(crate) struct Targets {
    /// A topic; repeatable, as are the others
    #[arg(short, long)]
    topic: Vec<String>,
    /// One broker
    #[arg(long, value_name = "ID")]
    broker: Vec<i32>,
    /// The default for every broker
    #[arg(long)]
    all_brokers: bool,
    /// One broker's log levels
    #[arg(long, value_name = "ID")]
    loggers: Vec<i32>,
    /// A group
    #[arg(short, long)]
    group: Vec<String>,
    /// A subscription to clients' metrics
    #[arg(long, value_name = "NAME")]
    client_metrics: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Change {
    #[command(flatten)]
    targets: Targets,
    /// Needed for a setting that can lose records: retention, compaction, tiered storage or unclean elections
    #[arg(long)]
    execute: bool,
}

impl Targets {
    async fn resources(self, admin: &Admin) -> Result<Vec<ConfigResource>> {
        // The library would wait for such a broker to come up.
        for id in self.broker.iter().chain(&self.loggers) {
            let up = Vec::from_iter(admin.cluster().await?.brokers.iter().map(|broker| broker.id));
            if !up.contains(id) {
                return Err(Failure::Failed(format!(
                    "broker {id} is not among those that are up: {up:?}"
                )));
            }
        }
        Ok((self.topic.into_iter().map(ConfigResource::Topic))
            .chain(self.broker.into_iter().map(ConfigResource::Broker))
            .chain(self.all_brokers.then_some(ConfigResource::AllBrokers))
            .chain(self.loggers.into_iter().map(ConfigResource::BrokerLoggers))
            .chain(self.group.into_iter().map(ConfigResource::Group))
            .chain(self.client_metrics.into_iter().map(ConfigResource::ClientMetrics))
            .collect())
    }
}

pub(super) async fn run(admin: &Admin, command: Command, output: Output) -> Result<()> {
    match command {
        Command::Describe { targets, all } => {
            let rows = |resource, entries: Vec<ConfigEntry>| {
                let shown = entries.into_iter().filter(move |entry| all || entry.is_own);
                shown.map(move |entry| {
                    let source = format!("{:?}", entry.source);
                    json!({ "resource": name(&resource), "setting": entry.name, "value": entry.value, "source": source, "sensitive": entry.is_sensitive })
                })
            };
            output.found(
                admin.describe_configs(targets.resources(admin).await?).await,
                "it has no settings of its own; --all shows the rest",
                rows,
            )
        }
        Command::Set { change, values } => {
            alter(
                admin,
                change,
                values.into_iter().map(|(name, value)| (name, Some(value))).collect(),
                output,
            )
            .await
        }
        Command::Unset { change, names } => {
            alter(admin, change, names.into_iter().map(|name| (name, None)).collect(), output).await
        }
    }
}

async fn alter(
    admin: &Admin,
    change: Change,
    values: Vec<(String, Option<String>)>,
    output: Output,
) -> Result<()> {
    let resources = change.targets.resources(admin).await?;
    let may_delete = |setting: &str| MAY_LOSE_RECORDS.iter().any(|part| setting.contains(part));
    check_unset_names(admin, &resources, &values).await?;
    let changes = || {
        values.iter().map(|(name, value)| {
            value
                .as_ref()
                .map_or_else(|| ConfigChange::unset(name), |value| ConfigChange::set(name, value))
        })
    };
    let of_each = || resources.iter().map(|resource| (resource.clone(), changes()));
    if values.iter().any(|(setting, _)| may_delete(setting)) {
        if !change.execute {
            // A plan that the broker would refuse must not look ready.
            all_of(admin.dry_run().alter_configs(of_each()).await)?;
        }
        let mut plan = Vec::new();
        for (resource, entries) in
            resources.iter().zip(all_of(admin.describe_configs(resources.clone()).await)?)
        {
            for (setting, new) in &values {
                let old = entries.iter().find(|entry| entry.name == *setting);
                let new = new.as_deref().map(|new| {
                    if old.is_some_and(|old| old.is_sensitive) { "[redacted]" } else { new }
                });
                plan.push(json!({ "resource": name(resource), "setting": setting, "value": old.map(|old| &old.value), "new": new }));
            }
        }
        if !output.preview(plan, change.execute) {
            return Ok(());
        }
    }
    let names = Vec::from_iter(values.iter().map(|(name, _)| &name[..])).join(", ");
    let outcomes = admin.alter_configs(of_each()).await;
    output.changed(outcomes, |resource| format!("changed {names} of {}", name(resource)))
}

/// A broker reports success for unsetting a setting that does not exist.
async fn check_unset_names(
    admin: &Admin,
    resources: &[ConfigResource],
    values: &[(String, Option<String>)],
) -> Result<()> {
    // Only for these does a broker list every setting that there is.
    let listed = resources
        .iter()
        .filter(|resource| matches!(resource, ConfigResource::Topic(_) | ConfigResource::Group(_)));
    let unset =
        Vec::from_iter(values.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name));
    if unset.is_empty() {
        return Ok(());
    }
    for (resource, entries) in admin.describe_configs(Vec::from_iter(listed.cloned())).await {
        // To read settings takes a right of its own, and a missing topic is named by the change.
        let Ok(entries) = entries else { continue };
        if let Some(unknown) =
            unset.iter().find(|name| entries.iter().all(|entry| entry.name != ***name))
        {
            return Err(Failure::Usage(format!("{} has no setting {unknown:?}", name(&resource))));
        }
    }
    Ok(())
}

fn name(resource: &ConfigResource) -> String {
    match resource {
        ConfigResource::Topic(name) => format!("topic {name}"),
        ConfigResource::Broker(id) => format!("broker {id}"),
        ConfigResource::AllBrokers => "all brokers".into(),
        ConfigResource::BrokerLoggers(id) => format!("loggers {id}"),
        ConfigResource::Group(name) => format!("group {name}"),
        ConfigResource::ClientMetrics(name) => format!("client metrics {name}"),
        other => format!("{other:?}"),
    }
}
