//! The settings of topics, brokers and groups.

use ottla_wire::messages::describe_configs_request::DescribeConfigsResource;
use ottla_wire::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use ottla_wire::messages::*;
use ottla_wire::{StrBytes, text};

use super::errand::{Contact, Effect, Errand, Target, check, only};
use super::{Admin, Outcomes};

/// Something that has settings on the cluster.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ConfigResource {
    /// A topic.
    Topic(String),
    /// One broker.
    Broker(i32),
    /// The defaults of all brokers.
    AllBrokers,
    /// A group, from Kafka 4.0.
    Group(String),
}

impl ConfigResource {
    /// Its type and name in a request.
    fn key(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, text(name)),
            Self::Broker(id) => (4, text(&id.to_string())),
            Self::AllBrokers => (4, text("")),
            Self::Group(name) => (32, text(name)),
        }
    }

    /// Its own source among those that a value can come from.
    fn source(&self) -> i8 {
        match self {
            Self::Topic(_) => 1,
            Self::Broker(_) => 2,
            Self::AllBrokers => 3,
            Self::Group(_) => 8,
        }
    }

    fn errand(&self, verb: &str, otherwise: Target) -> Errand {
        let target = if let Self::Broker(id) = self { Target::Broker(*id) } else { otherwise };
        let (_, name) = self.key();
        target.to(format!("{verb} the settings of {self:?}")).carrying([name.as_str()])
    }
}

/// One setting as it is in force.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// Its name.
    pub name: String,
    /// Its value. A secret has none.
    pub value: Option<String>,
    /// Whether it was set for this very resource, and is not inherited or read from a file.
    pub is_own: bool,
    /// Whether it cannot be changed while the broker runs.
    pub is_read_only: bool,
    /// Whether it is a secret.
    pub is_sensitive: bool,
}

/// A change to one setting. `Debug` does not show its value, which may be a secret.
#[derive(Clone)]
pub struct ConfigChange {
    name: String,
    operation: i8,
    value: Option<String>,
}

impl ConfigChange {
    /// Sets it.
    pub fn set(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), operation: 0, value: Some(value.into()) }
    }

    /// Returns it to what it inherits.
    pub fn unset(name: impl Into<String>) -> Self {
        Self { name: name.into(), operation: 1, value: None }
    }

    /// Adds to a setting that is a list.
    pub fn append(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { operation: 2, ..Self::set(name, value) }
    }

    /// Removes from a setting that is a list.
    pub fn subtract(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { operation: 3, ..Self::set(name, value) }
    }
}

impl std::fmt::Debug for ConfigChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ConfigChange").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Settings.
impl Admin {
    /// Every setting of each resource, in order of name.
    pub async fn describe_configs(
        &self,
        resources: impl IntoIterator<Item = ConfigResource>,
    ) -> Outcomes<ConfigResource, Vec<ConfigEntry>> {
        let call = async |contact: Contact, resource: ConfigResource| {
            let (kind, name) = resource.key();
            let asked = DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name);
            let request = DescribeConfigsRequest::default()
                .with_resources(vec![asked.with_configuration_keys(None)]);
            let result = only(contact.ask(request).await?.results)?;
            check(ApiKey::DescribeConfigs, result.error_code, &result.error_message)?;
            let entries = result.configs.into_iter().map(|entry| ConfigEntry {
                name: entry.name.to_string(),
                value: entry.value.map(|value| value.to_string()),
                is_own: entry.config_source == resource.source(),
                is_read_only: entry.read_only,
                is_sensitive: entry.is_sensitive,
            });
            let mut entries: Vec<_> = entries.collect();
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(entries)
        };
        self.each(
            Effect::Reads,
            Vec::from_iter(resources),
            |r| r.errand("describe", Target::Any),
            call,
        )
        .await
    }

    /// Changes some settings and leaves the rest. One resource's changes are made together or not
    /// at all. It needs Kafka 2.3.
    pub async fn alter_configs(
        &self,
        changes: impl IntoIterator<Item = (ConfigResource, impl IntoIterator<Item = ConfigChange>)>,
    ) -> Outcomes<ConfigResource> {
        type Item = (ConfigResource, Vec<ConfigChange>);
        let changes =
            changes.into_iter().map(|(resource, all)| (resource, Vec::from_iter(all))).collect();
        let call = async |contact: Contact, (resource, changes): Item| {
            let configs = changes.iter().map(|change| {
                let config = AlterableConfig::default().with_name(text(&change.name));
                config
                    .with_config_operation(change.operation)
                    .with_value(change.value.as_deref().map(text))
            });
            let (kind, name) = resource.key();
            let asked =
                AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name);
            let request = IncrementalAlterConfigsRequest::default()
                .with_resources(vec![asked.with_configs(configs.collect())]);
            let result = only(contact.ask(request).await?.responses)?;
            check(ApiKey::IncrementalAlterConfigs, result.error_code, &result.error_message)
        };
        let errand = |(resource, changes): &Item| {
            let names = changes.iter().map(|change| &change.name);
            let values = changes.iter().filter_map(|change| change.value.as_ref());
            resource.errand("change", Target::Controller).carrying(names.chain(values))
        };
        self.each(Effect::Changes, changes, errand, call).await.keyed(|(resource, _)| resource)
    }
}
