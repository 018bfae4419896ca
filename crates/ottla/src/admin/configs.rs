//! The settings of topics, brokers and groups: DescribeConfigs and IncrementalAlterConfigs (KIP-339).

use std::fmt;

use ottla_wire::messages::describe_configs_request::DescribeConfigsResource;
use ottla_wire::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use ottla_wire::messages::{
    ApiKey, DescribeClusterRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest, ListPartitionReassignmentsRequest,
};
use ottla_wire::{StrBytes, text};

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::response::{check, check_code, only_entry};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::Arrange;

// Resource types.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

// Where a value comes from.
const DYNAMIC_TOPIC_CONFIG: i8 = 1;
const DYNAMIC_BROKER_CONFIG: i8 = 2;
const DYNAMIC_DEFAULT_BROKER_CONFIG: i8 = 3;
const STATIC_BROKER_CONFIG: i8 = 4;
const DEFAULT_CONFIG: i8 = 5;
const DYNAMIC_BROKER_LOGGER_CONFIG: i8 = 6;
const DYNAMIC_CLIENT_METRICS_CONFIG: i8 = 7;
const DYNAMIC_GROUP_CONFIG: i8 = 8;

// Operations.
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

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
    /// One broker's log levels (KIP-412), from Kafka 2.4. Each setting has the name of a logger, and
    /// lasts until the broker restarts.
    BrokerLoggers(i32),
    /// A subscription to clients' telemetry (KIP-714), from Kafka 3.7. Its settings are `metrics`,
    /// `interval.ms` and `match`, and it exists while any of them is set.
    ClientMetrics(String),
}

impl ConfigResource {
    /// A broker's own settings are known only to that broker. Others go to `default_target`.
    fn call(&self, verb: &str, default_target: Target) -> AdminCall {
        let target = match self {
            Self::Broker(id) | Self::BrokerLoggers(id) => Target::Broker(*id),
            _ => default_target,
        };
        let resource = match self {
            Self::Topic(name) => format!("topic {name:?}"),
            Self::Broker(id) => format!("broker {id}"),
            Self::AllBrokers => "all brokers".to_owned(),
            Self::Group(name) => format!("group {name:?}"),
            Self::BrokerLoggers(id) => format!("the loggers of broker {id}"),
            Self::ClientMetrics(name) => format!("client metrics {name:?}"),
        };
        AdminCall::new(target, format!("{verb} the settings of {resource}"))
            .with_strings([self.resource_name().as_str()])
    }

    fn resource_type(&self) -> i8 {
        match self {
            Self::Topic(_) => TOPIC,
            Self::Broker(_) | Self::AllBrokers => BROKER,
            Self::Group(_) => GROUP,
            Self::BrokerLoggers(_) => BROKER_LOGGER,
            Self::ClientMetrics(_) => CLIENT_METRICS,
        }
    }

    fn resource_name(&self) -> StrBytes {
        match self {
            Self::Topic(name) | Self::Group(name) | Self::ClientMetrics(name) => text(name),
            Self::Broker(id) | Self::BrokerLoggers(id) => text(&id.to_string()),
            Self::AllBrokers => text(""),
        }
    }

    /// The `config_source` of a value that was set for this very resource.
    fn own_source(&self) -> i8 {
        match self {
            Self::Topic(_) => DYNAMIC_TOPIC_CONFIG,
            Self::Broker(_) => DYNAMIC_BROKER_CONFIG,
            Self::AllBrokers => DYNAMIC_DEFAULT_BROKER_CONFIG,
            Self::Group(_) => DYNAMIC_GROUP_CONFIG,
            Self::BrokerLoggers(_) => DYNAMIC_BROKER_LOGGER_CONFIG,
            Self::ClientMetrics(_) => DYNAMIC_CLIENT_METRICS_CONFIG,
        }
    }

    /// `None` for a type that is newer than this client.
    fn from_wire(resource_type: i8, name: &str) -> Option<Self> {
        Some(match resource_type {
            TOPIC => Self::Topic(name.into()),
            BROKER => Self::Broker(name.parse().ok()?),
            BROKER_LOGGER => Self::BrokerLoggers(name.parse().ok()?),
            CLIENT_METRICS => Self::ClientMetrics(name.into()),
            GROUP => Self::Group(name.into()),
            _ => return None,
        })
    }

    /// A broker that does not know a type of resource would refuse it without saying so.
    fn check_support(&self, connection: &AdminConnection) -> Result<()> {
        // Each of these APIs came in the same release as the type.
        let (is_known, release) = match self {
            Self::BrokerLoggers(_) => {
                (connection.version::<ListPartitionReassignmentsRequest>().is_ok(), "2.4")
            }
            Self::ClientMetrics(_) => (
                connection.version::<DescribeClusterRequest>().is_ok_and(|version| version >= 1),
                "3.7",
            ),
            _ => return Ok(()),
        };
        match is_known {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::Unsupported,
                format!("that needs Kafka {release} or later"),
            )),
        }
    }
}

/// Where the value of a setting comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConfigSource {
    /// It was set for the topic.
    Topic,
    /// It was set for the group.
    Group,
    /// It was set for the broker.
    Broker,
    /// It was set for all brokers.
    AllBrokers,
    /// It is in the file that the broker started with.
    BrokerFile,
    /// It is Kafka's default.
    Default,
    /// The broker does not say, or names a source that is newer than this client.
    Unknown,
    /// It was set for the subscription to telemetry.
    ClientMetrics,
}

impl ConfigSource {
    fn from_wire(source: i8) -> Self {
        match source {
            DYNAMIC_TOPIC_CONFIG => Self::Topic,
            DYNAMIC_GROUP_CONFIG => Self::Group,
            DYNAMIC_BROKER_CONFIG | DYNAMIC_BROKER_LOGGER_CONFIG => Self::Broker,
            DYNAMIC_CLIENT_METRICS_CONFIG => Self::ClientMetrics,
            DYNAMIC_DEFAULT_BROKER_CONFIG => Self::AllBrokers,
            STATIC_BROKER_CONFIG => Self::BrokerFile,
            DEFAULT_CONFIG => Self::Default,
            _ => Self::Unknown,
        }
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
    /// Where its value comes from.
    pub source: ConfigSource,
    /// Whether it cannot be changed while the broker runs.
    pub is_read_only: bool,
    /// Whether it is a secret.
    pub is_sensitive: bool,
}

/// A change to one setting. `Debug` does not show its value, which may be a secret.
#[derive(Clone)]
#[doc(alias = "AlterConfigOp")]
pub struct ConfigChange {
    name: String,
    operation: i8,
    value: Option<String>,
}

impl ConfigChange {
    /// Sets it.
    pub fn set(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), operation: SET, value: Some(value.into()) }
    }

    /// Returns it to what it inherits.
    pub fn unset(name: impl Into<String>) -> Self {
        Self { name: name.into(), operation: DELETE, value: None }
    }

    /// Adds to a setting that is a list.
    pub fn append(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { operation: APPEND, ..Self::set(name, value) }
    }

    /// Removes from a setting that is a list.
    pub fn subtract(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { operation: SUBTRACT, ..Self::set(name, value) }
    }
}

impl fmt::Debug for ConfigChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigChange").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Settings.
impl Admin {
    /// Every setting of each resource, in order of name.
    #[doc(alias = "describeConfigs")]
    pub async fn describe_configs(
        &self,
        resources: impl IntoIterator<Item = ConfigResource>,
    ) -> Outcomes<ConfigResource, Vec<ConfigEntry>> {
        let call = |resource: &ConfigResource| resource.call("describe", Target::AnyBroker);
        self.runner.each(CallKind::Read, Vec::from_iter(resources), call, describe).await
    }

    /// Everything that has settings, in order (KIP-1142). From Kafka 3.7 to 4.0 that is only the
    /// subscriptions to telemetry.
    #[doc(alias = "listConfigResources", alias = "listClientMetricsResources")]
    pub async fn list_config_resources(&self) -> Result<Vec<ConfigResource>> {
        let send = async |connection: AdminConnection| {
            let response = connection.send(ListConfigResourcesRequest::default()).await?;
            check_code(ApiKey::ListConfigResources, response.error_code)?;
            let listed = response.config_resources.iter();
            let mut resources = Vec::from_iter(listed.filter_map(|one| {
                ConfigResource::from_wire(one.resource_type, &one.resource_name)
            }));
            resources.arrange();
            Ok(resources)
        };
        self.runner
            .one(CallKind::Read, AdminCall::new(Target::AnyBroker, "list what has settings"), send)
            .await
    }

    /// Changes some settings and leaves the rest. One resource's changes are made together or not
    /// at all. It needs Kafka 2.3.
    #[doc(alias = "incrementalAlterConfigs")]
    pub async fn alter_configs(
        &self,
        changes: impl IntoIterator<Item = (ConfigResource, impl IntoIterator<Item = ConfigChange>)>,
    ) -> Outcomes<ConfigResource> {
        let items = changes
            .into_iter()
            .map(|(resource, changes)| (resource, Vec::from_iter(changes)))
            .collect();
        let call = |(resource, changes): &(ConfigResource, Vec<ConfigChange>)| {
            let names = changes.iter().map(|change| &change.name);
            let values = changes.iter().filter_map(|change| change.value.as_ref());
            resource.call("change", Target::Controller).with_strings(names).with_strings(values)
        };
        let send = |connection, (resource, changes)| alter(connection, resource, changes);
        let outcomes = self.runner.each(CallKind::Change, items, call, send).await;
        outcomes.map_keys(|(resource, _)| resource)
    }
}

async fn describe(
    connection: AdminConnection,
    resource: ConfigResource,
) -> Result<Vec<ConfigEntry>> {
    resource.check_support(&connection)?;
    // A null list of keys stands for all of them.
    let entry = DescribeConfigsResource::default()
        .with_resource_type(resource.resource_type())
        .with_resource_name(resource.resource_name())
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![entry]);
    let response = connection.send(request).await?;
    let result = only_entry(response.results)?;
    check(ApiKey::DescribeConfigs, result.error_code, &result.error_message)?;

    let mut entries = Vec::new();
    for config in result.configs {
        entries.push(ConfigEntry {
            name: config.name.to_string(),
            value: config.value.map(|value| value.to_string()),
            is_own: config.config_source == resource.own_source(),
            source: ConfigSource::from_wire(config.config_source),
            is_read_only: config.read_only,
            is_sensitive: config.is_sensitive,
        });
    }
    entries.arrange_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

async fn alter(
    connection: AdminConnection,
    resource: ConfigResource,
    changes: Vec<ConfigChange>,
) -> Result<()> {
    resource.check_support(&connection)?;
    let mut configs = Vec::new();
    for change in &changes {
        let config = AlterableConfig::default()
            .with_name(text(&change.name))
            .with_config_operation(change.operation)
            .with_value(change.value.as_deref().map(text));
        configs.push(config);
    }
    let entry = AlterConfigsResource::default()
        .with_resource_type(resource.resource_type())
        .with_resource_name(resource.resource_name())
        .with_configs(configs);
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![entry])
        .with_validate_only(connection.validate_only);
    let response = connection.send(request).await?;
    let result = only_entry(response.responses)?;
    check(ApiKey::IncrementalAlterConfigs, result.error_code, &result.error_message)
}
