//! A topic's settings, under Kafka's names. Any name is kept, and those here take effect.

use std::collections::BTreeMap;

use ottla_wire::ResponseError;

const DAY_MS: i64 = 86_400_000;

#[derive(Debug, Clone)]
pub(crate) struct TopicConfig {
    /// As they were given.
    pub(crate) given: BTreeMap<String, String>,
    pub(crate) max_message_bytes: i64,
    pub(crate) compacts: bool,
    pub(crate) deletes: bool,
    /// `None` keeps records for ever.
    pub(crate) retention_ms: Option<i64>,
    pub(crate) retention_bytes: Option<i64>,
    pub(crate) delete_retention_ms: i64,
    pub(crate) segment_ms: i64,
    pub(crate) segment_bytes: i64,
    pub(crate) timestamp_before_max_ms: i64,
    pub(crate) timestamp_after_max_ms: i64,
}

impl Default for TopicConfig {
    /// Kafka's defaults, except that time alone neither deletes a record nor refuses one: a test's
    /// clocks and timestamps are often made up.
    fn default() -> Self {
        Self {
            given: BTreeMap::new(),
            max_message_bytes: 1_048_588,
            compacts: false,
            deletes: true,
            retention_ms: None,
            retention_bytes: None,
            delete_retention_ms: DAY_MS,
            segment_ms: 7 * DAY_MS,
            segment_bytes: 1 << 30,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: i64::MAX,
        }
    }
}

impl TopicConfig {
    pub(crate) fn parse(given: BTreeMap<String, String>) -> Result<Self, ResponseError> {
        let mut config = Self::default();
        for (name, value) in &given {
            let signed = value.trim().parse::<i64>().or(Err(ResponseError::InvalidConfig));
            let number =
                signed.and_then(|n| (n >= 0).then_some(n).ok_or(ResponseError::InvalidConfig));
            match name.as_str() {
                "cleanup.policy" => config.set_cleanup_policy(value)?,
                "max.message.bytes" => config.max_message_bytes = number?,
                "retention.ms" => config.retention_ms = Some(signed?).filter(|ms| *ms >= 0),
                "retention.bytes" => config.retention_bytes = Some(signed?).filter(|n| *n >= 0),
                "delete.retention.ms" => config.delete_retention_ms = number?,
                "segment.ms" => config.segment_ms = number?,
                "segment.bytes" => config.segment_bytes = number?,
                "message.timestamp.before.max.ms" => config.timestamp_before_max_ms = number?,
                "message.timestamp.after.max.ms" => config.timestamp_after_max_ms = number?,
                // Kafka 3.6 split this one into the two above.
                "message.timestamp.difference.max.ms" => {
                    config.timestamp_before_max_ms = config.timestamp_before_max_ms.min(number?);
                    config.timestamp_after_max_ms = config.timestamp_after_max_ms.min(number?);
                }
                _ => {}
            }
        }
        config.given = given;
        Ok(config)
    }

    /// The same settings with one changed, or with `None` put back to its default.
    pub(crate) fn with(&self, name: &str, value: Option<&str>) -> Result<Self, ResponseError> {
        let mut given = self.given.clone();
        match value {
            Some(value) => given.insert(name.to_owned(), value.to_owned()),
            None => given.remove(name),
        };
        Self::parse(given)
    }

    /// Whether records can leave the log without being asked to.
    pub(crate) fn needs_cleanup(&self) -> bool {
        self.compacts || self.retention_ms.is_some() || self.retention_bytes.is_some()
    }

    fn set_cleanup_policy(&mut self, policies: &str) -> Result<(), ResponseError> {
        self.deletes = false;
        for policy in policies.split(',') {
            match policy.trim() {
                "compact" => self.compacts = true,
                "delete" => self.deletes = true,
                "" => {}
                _ => return Err(ResponseError::InvalidConfig),
            }
        }
        Ok(())
    }
}
