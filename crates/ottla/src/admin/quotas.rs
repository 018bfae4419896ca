//! Client quotas: DescribeClientQuotas and AlterClientQuotas (KIP-546).

use std::collections::BTreeMap;

use ottla_wire::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use ottla_wire::messages::{AlterClientQuotasRequest, ApiKey, DescribeClientQuotasRequest};
use ottla_wire::text;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::response::{check, only_entry};
use super::{Admin, Outcomes};
use crate::error::Result;
use crate::types::Gather;

/// Whom a quota limits: a user, a client id, both together, or an IP address. For each, `None`
/// stands for the default, which limits everyone who has no quota of their own.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
#[doc(alias = "ClientQuotaEntity")]
pub struct QuotaEntity(BTreeMap<String, Option<String>>);

impl QuotaEntity {
    /// Nobody yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Narrows it to a user.
    pub fn user(self, name: Option<&str>) -> Self {
        self.with("user", name)
    }

    /// Narrows it to a client id.
    pub fn client_id(self, id: Option<&str>) -> Self {
        self.with("client-id", id)
    }

    /// Narrows it to an IP address.
    pub fn ip(self, address: Option<&str>) -> Self {
        self.with("ip", address)
    }

    /// Each of its parts, as Kafka's name for the type and the name or `None`.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(kind, name)| (kind.as_str(), name.as_deref()))
    }

    fn with(mut self, kind: &str, name: Option<&str>) -> Self {
        self.0.insert(kind.to_owned(), name.map(str::to_owned));
        self
    }
}

/// Quotas. They need Kafka 2.6.
impl Admin {
    /// Every quota, by its entity and by its name, such as `producer_byte_rate`.
    #[doc(alias = "describeClientQuotas")]
    pub async fn describe_quotas(&self) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>> {
        let call = AdminCall::new(Target::AnyBroker, "describe quotas");
        self.runner.one(CallKind::Read, call, describe).await
    }

    /// Sets each entity's quota of this name, or with `None` removes it.
    #[doc(alias = "alterClientQuotas")]
    pub async fn alter_quotas(
        &self,
        changes: impl IntoIterator<Item = (QuotaEntity, impl AsRef<str>, Option<f64>)>,
    ) -> Outcomes<(QuotaEntity, String)> {
        let changes = changes
            .into_iter()
            .map(|(entity, name, value)| QuotaChange {
                entity,
                name: name.as_ref().to_owned(),
                value,
            })
            .collect();
        let call = |QuotaChange { entity, name, .. }: &QuotaChange| {
            let part = |(kind, name): (&str, Option<&str>)| {
                format!("{kind} {}", name.unwrap_or("<default>"))
            };
            let who = Vec::from_iter(entity.parts().map(part)).join(" and ");
            AdminCall::new(Target::Controller, format!("change {name} for {who}"))
                .with_strings(entity.0.values().flatten())
                .with_strings([name])
        };
        let outcomes = self.runner.each(CallKind::Change, changes, call, alter).await;
        outcomes.map_keys(|change| (change.entity, change.name))
    }
}

async fn describe(
    connection: AdminConnection,
) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>> {
    // A filter with no components matches every entity.
    let response = connection.send(DescribeClientQuotasRequest::default()).await?;
    check(ApiKey::DescribeClientQuotas, response.error_code, &response.error_message)?;

    let mut quotas = BTreeMap::new();
    for entry in response.entries.iter().flatten() {
        let mut entity = QuotaEntity::new();
        for part in &entry.entity {
            entity = entity.with(&part.entity_type, part.entity_name.as_deref());
        }
        let values = entry.values.iter().map(|quota| (quota.key.to_string(), quota.value));
        quotas.insert(entity, values.gather());
    }
    Ok(quotas)
}

#[derive(Clone)]
struct QuotaChange {
    entity: QuotaEntity,
    name: String,
    /// `None` removes the quota.
    value: Option<f64>,
}

async fn alter(connection: AdminConnection, change: QuotaChange) -> Result<()> {
    let mut entity = Vec::new();
    for (kind, name) in change.entity.parts() {
        let part =
            EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text));
        entity.push(part);
    }
    let operation = OpData::default()
        .with_key(text(&change.name))
        .with_value(change.value.unwrap_or(0.0))
        .with_remove(change.value.is_none());
    let entry = EntryData::default().with_entity(entity).with_ops(vec![operation]);
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    let response = connection.send(request).await?;
    let result = only_entry(response.entries)?;
    check(ApiKey::AlterClientQuotas, result.error_code, &result.error_message)
}
