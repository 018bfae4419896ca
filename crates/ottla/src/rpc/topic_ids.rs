//! Whether OffsetCommit, OffsetFetch and TxnOffsetCommit give their topics by name or by id.
//!
//! By name, an offset in a topic that has been deleted can reach a new topic of the same name. By
//! id the coordinator refuses it with UNKNOWN_TOPIC_ID, so ids are used wherever they can be.
//!
//! The message types have no field for an id. It goes into the name's field as text, and the wire
//! crate rewrites the bytes on their way out and in.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_wire::api::Request;
use ottla_wire::messages::TopicName;
use ottla_wire::{ResponseError, Uuid, newer, text};

use super::api_versions::SupportedVersions;
use crate::error::{Error, Result};

/// The id of each topic in a request, where it is known. Brokers before Kafka 2.8 have none.
pub(crate) type TopicIds = BTreeMap<Arc<str>, Option<Uuid>>;

/// The version of one request, and how that version gives its topics.
pub(crate) struct Naming<'a> {
    pub(crate) version: i16,
    /// `None` if it gives them by name.
    ids: Option<&'a TopicIds>,
    /// Each topic's name, by the text that stands for its id.
    names: BTreeMap<String, &'a str>,
}

impl<'a> Naming<'a> {
    /// By id if the coordinator can do that within the version `cap`, and every id is known.
    pub(crate) fn choose<R: Request>(
        coordinator: &impl SupportedVersions,
        cap: i16,
        ids: &'a TopicIds,
    ) -> Result<Self> {
        if let Some(version) = newer::first_with_topic_ids(R::KEY)
            && version <= cap
            && coordinator.accepts::<R>(version)
            && let Some(naming) = Self::by_id(version, ids)
        {
            return Ok(naming);
        }
        let version = coordinator.version_up_to::<R>(cap)?;
        Ok(Self { version, ids: None, names: BTreeMap::new() })
    }

    fn by_id(version: i16, ids: &'a TopicIds) -> Option<Self> {
        let mut names = BTreeMap::new();
        for (name, id) in ids {
            names.insert(id.as_ref()?.to_string(), &**name);
        }
        Some(Self { version, ids: Some(ids), names })
    }

    pub(crate) fn is_by_id(&self) -> bool {
        self.ids.is_some()
    }

    /// What stands for the topic in the request.
    pub(crate) fn to_wire(&self, topic: &str) -> TopicName {
        match self.ids.and_then(|ids| ids.get(topic)) {
            Some(Some(id)) => text(&id.to_string()),
            _ => text(topic),
        }
    }

    /// The name of the topic that the response means.
    pub(crate) fn to_name<'b>(&'b self, on_wire: &'b TopicName) -> &'b str {
        self.names.get(on_wire.as_str()).copied().unwrap_or(on_wire.as_str())
    }
}

/// Whether a commit failed because the coordinator has no topic with the id that it gave.
pub(crate) fn is_unknown_id(error: &Error) -> bool {
    error.broker_code() == Some(ResponseError::UnknownTopicId.code())
}
