//! The names that the Java client and librdkafka give their settings, mapped onto ours.

mod file;
mod table;
mod values;

use std::fmt;

use crate::backoff::RetryPolicy;
use crate::cluster::ClusterSettings;
use crate::consumer::ConsumerSettings;
use crate::error::{Error, Result};
use crate::net::NetSettings;
use crate::producer::ProducerSettings;
use table::TABLE;

/// Every layer's settings.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) retry: RetryPolicy,
    pub(crate) net: NetSettings,
    pub(crate) cluster: ClusterSettings,
    pub(crate) producer: ProducerSettings,
    pub(crate) consumer: ConsumerSettings,
}

/// Settings by the names that the Java client and librdkafka use, for
/// [`Client::from_properties`](crate::Client::from_properties). Of two that set the same thing,
/// the later wins. `docs/configuration.md` lists them.
///
/// ```
/// let mut properties = ottla::Properties::parse("bootstrap.servers = kafka:9092\nacks = all")?;
/// properties.set("linger.ms", "20");
/// let builder = ottla::Client::from_properties(&properties)?;
/// # Ok::<(), ottla::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Properties(Vec<(String, String)>);

impl Properties {
    /// No settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the text of a Java properties file: comments, continued lines, escapes, and `=`, `:`
    /// or a space after each name.
    ///
    /// # Errors
    ///
    /// If a line has no name or a broken escape. The error gives its number.
    pub fn parse(text: &str) -> Result<Self> {
        file::parse(text).map(Self).map_err(Error::invalid)
    }

    /// Adds a setting. It is checked when a client is made from it.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.0.push((name.into(), value.into()));
        self
    }

    /// The value in force for a setting, under this name or the other client's.
    pub fn get(&self, name: &str) -> Option<&str> {
        let names = TABLE.iter().map(|row| row.names).find(|names| names.contains(&name));
        let matches = |given: &str| names.map_or(given == name, |names| names.contains(&given));
        self.0.iter().rfind(|(given, _)| matches(given.trim())).map(|(_, value)| value.trim())
    }

    pub(crate) fn to_settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        for (name, value) in &self.0 {
            let (name, value) = (name.trim(), value.trim());
            let row =
                TABLE.iter().find(|row| row.names.contains(&name)).ok_or_else(|| unknown(name))?;
            (row.set)(&mut settings, value).map_err(|expected| {
                Error::invalid(format!("{name} cannot be {value:?}: expected {expected}"))
            })?;
        }
        Ok(settings)
    }
}

fn unknown(name: &str) -> Error {
    let distance = |known: &&&str| strsim::damerau_levenshtein(&name.to_lowercase(), known);
    let nearest = TABLE
        .iter()
        .flat_map(|row| row.names)
        .min_by_key(distance)
        .filter(|nearest| distance(nearest) <= 3);
    let hint = nearest.map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default();
    Error::invalid(format!("{name:?} is not a setting that ottla supports{hint}"))
}

/// Shows no values, since they may be secrets.
impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Acks, Position, Strategy};

    fn error(text: &str) -> String {
        Properties::parse(text)
            .and_then(|properties| properties.to_settings())
            .err()
            .unwrap()
            .to_string()
    }

    #[test]
    fn both_clients_names_reach_the_settings() {
        let text = "acks=1\nrequest.required.acks=ALL\nqueue.buffering.max.ms=0.5\nretries=2\nauto.offset.reset=Largest\n\
                    partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor, cooperative-sticky";
        let settings = Properties::parse(text).unwrap().to_settings().unwrap();
        assert_eq!(
            (settings.producer.acks, settings.producer.linger),
            (Acks::All, Duration::from_micros(500))
        );
        assert_eq!((settings.retry.attempts, settings.consumer.start), (3, Position::Latest));
        assert_eq!(
            settings.consumer.group.strategies(),
            [Strategy::Range, Strategy::CooperativeSticky]
        );
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!(
            error("lingr.ms=5"),
            r#""lingr.ms" is not a setting that ottla supports; did you mean linger.ms?"#
        );
        assert_eq!(
            error("linger.ms=-1"),
            r#"linger.ms cannot be "-1": expected a number of milliseconds"#
        );
        assert_eq!(error("acks=2"), r#"acks cannot be "2": expected one of all, -1, 1, 0"#);
        assert!(error("security.protocol=SASL_SSL").contains("plaintext"));
    }

    /// `UPDATE=1` rewrites the page.
    #[test]
    fn the_manual_lists_the_table() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
        let page = std::fs::read_to_string(path).unwrap();
        let mut expected = format!(
            "{}| Name | Default | Meaning |\n|---|---|---|\n",
            page.split("| Name |").next().unwrap()
        );
        for row in TABLE {
            expected +=
                &format!("| `{}` | {} | {} |\n", row.names.join("`, `"), row.default, row.meaning);
        }
        if std::env::var_os("UPDATE").is_some() {
            return std::fs::write(path, expected).unwrap();
        }
        assert!(page == expected, "docs/configuration.md is stale: run `just generate`");
    }
}
