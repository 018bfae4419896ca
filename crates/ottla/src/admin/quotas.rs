//! Client quotas (KIP-546).

use std::collections::BTreeMap;

use ottla_wire::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use ottla_wire::messages::*;
use ottla_wire::text;

use super::errand::{Contact, Effect, Target, check, only};
use super::{Admin, Outcomes};
use crate::error::Result;

/// Whom a quota limits: a user, a client id, both together, or an IP address. For each, `None`
/// stands for the default, which limits everyone who has no quota of their own.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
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
        self.0.iter().map(|(kind, name)| (&kind[..], name.as_deref()))
    }

    fn with(mut self, kind: &str, name: Option<&str>) -> Self {
        self.0.insert(kind.to_owned(), name.map(str::to_owned));
        self
    }
}

/// Quotas. They need Kafka 2.6.
impl Admin {
    /// Every quota, by its entity and by its name, such as `producer_byte_rate`.
    pub async fn describe_quotas(&self) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>> {
        let call = async |contact: Contact| {
            let answer = contact.ask(DescribeClientQuotasRequest::default()).await?;
            check(ApiKey::DescribeClientQuotas, answer.error_code, &answer.error_message)?;
            let entries = answer.entries.iter().flatten().map(|entry| {
                let parts = entry.entity.iter();
                let entity = parts.fold(QuotaEntity::new(), |all, part| {
                    all.with(&part.entity_type, part.entity_name.as_deref())
                });
                (
                    entity,
                    entry.values.iter().map(|quota| (quota.key.to_string(), quota.value)).collect(),
                )
            });
            Ok(entries.collect())
        };
        self.one(Effect::Reads, Target::Any.to("describe quotas"), call).await
    }

    /// Sets each entity's quota of this name, or with `None` removes it.
    pub async fn alter_quotas(
        &self,
        changes: impl IntoIterator<Item = (QuotaEntity, impl AsRef<str>, Option<f64>)>,
    ) -> Outcomes<(QuotaEntity, String)> {
        type Item = (QuotaEntity, String, Option<f64>);
        let changes = changes
            .into_iter()
            .map(|(who, name, value)| (who, name.as_ref().to_owned(), value))
            .collect();
        let errand = |(who, name, _): &Item| {
            let texts = who.0.values().flatten().chain([name]);
            Target::Controller.to(format!("change {name} for {:?}", who.0)).carrying(texts)
        };
        let call = async |contact: Contact, (who, name, value): Item| {
            let entity = who.parts().map(|(kind, name)| {
                EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
            });
            let change = OpData::default()
                .with_key(text(&name))
                .with_value(value.unwrap_or(0.0))
                .with_remove(value.is_none());
            let entry = EntryData::default().with_entity(entity.collect()).with_ops(vec![change]);
            let result = only(
                contact
                    .ask(AlterClientQuotasRequest::default().with_entries(vec![entry]))
                    .await?
                    .entries,
            )?;
            check(ApiKey::AlterClientQuotas, result.error_code, &result.error_message)
        };
        self.each(Effect::Changes, changes, errand, call).await.keyed(|(who, name, _)| (who, name))
    }
}
