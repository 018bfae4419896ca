//! The names that the Java client and librdkafka give their settings, mapped onto ours.

mod file;
pub(crate) mod jaas;
mod security;
mod table;
mod values;

use std::fmt;
use std::sync::Arc;

use crate::backoff::RetryPolicy;
use crate::cluster::ClusterSettings;
use crate::consumer::{ConsumerSettings, Isolation, OffsetReset, Position};
use crate::error::{Error, Result};
use crate::net::NetSettings;
use crate::producer::{KeyHash, ProducerSettings};
use crate::share::ShareSettings;
use crate::types::quoted;
use security::Security;
use table::{IGNORED, TABLE};

/// Every layer's settings.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) retry: RetryPolicy,
    pub(crate) net: NetSettings,
    pub(crate) cluster: ClusterSettings,
    pub(crate) producer: ProducerSettings,
    pub(crate) consumer: ConsumerSettings,
    pub(crate) share: ShareSettings,
}

/// The settings while they are being read.
#[derive(Default)]
struct Draft {
    all: Settings,
    security: Security,
    stores_by_hand: bool,
    is_java: bool,
}

/// The client that some [`Properties`] were written for.
///
/// Both clients' names are understood under any dialect. It decides only the defaults by
/// which a ported service would otherwise move its keys or replay history.
///
/// | | Key hash | Without a commit | On a lost position | Isolation |
/// |---|---|---|---|---|
/// | `Java` | murmur2 | the end | the end | read_uncommitted |
/// | `Librdkafka` | CRC32 | the end | the end | read_committed |
/// | `Ottla` | murmur2 | the beginning | an error | read_committed |
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// The Java client.
    Java,
    /// librdkafka, and what is built on it, such as rust-rdkafka.
    Librdkafka,
    /// ottla's own defaults.
    Ottla,
}

impl Dialect {
    fn defaults(self) -> Settings {
        let mut all = Settings::default();
        match self {
            Self::Java => all.consumer.isolation = Isolation::ReadUncommitted,
            Self::Librdkafka => all.producer.partitioner = Some(Arc::new(KeyHash::Crc32)),
            Self::Ottla => return all,
        }
        (all.consumer.start, all.consumer.reset) = (Position::Latest, OffsetReset::Latest);
        all
    }
}

/// Settings by the names that the Java client and librdkafka use, for
/// [`Client::from_properties`](crate::Client::from_properties). Of two that set the same thing,
/// the later wins. The manual's page on configuration lists them.
///
/// ```
/// let mut properties = ottla::Properties::parse("bootstrap.servers = kafka:9092\nacks = all")?;
/// properties.set("linger.ms", "20");
/// let builder = ottla::Client::from_properties(&properties, ottla::Dialect::Java)?;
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

    pub(crate) fn to_settings(&self, dialect: Dialect) -> Result<Settings> {
        let mut draft = Draft {
            all: dialect.defaults(),
            is_java: dialect == Dialect::Java,
            ..Draft::default()
        };
        for (name, value) in &self.0 {
            let name = name.trim();
            let Some(row) = TABLE.iter().find(|row| row.names.contains(&name)) else {
                let covers = |known: &str| {
                    name == known || (known.ends_with('.') && name.starts_with(known))
                };
                if !IGNORED.split(' ').any(covers) {
                    return Err(unknown(name));
                }
                tracing::info!(name, "ignoring a setting that has no meaning in ottla");
                continue;
            };
            // A space at the end of a password may be part of it.
            let is_password = name.ends_with(".password") || name.ends_with(".secret");
            let value = if is_password { value } else { value.trim() };
            (row.set)(&mut draft, value).map_err(|expected| {
                let is_secret = name.ends_with("jaas.config") || name.ends_with(".extensions");
                let given = if is_secret { "as given".into() } else { quoted(value) };
                Error::invalid(format!("{name} cannot be {given}: expected {expected}"))
            })?;
        }
        let Draft { mut all, security, stores_by_hand, .. } = draft;
        all.consumer.ack_on_recv &= !stores_by_hand;
        all.share = ShareSettings {
            group_id: all.consumer.group_id.clone(),
            rack: all.consumer.rack.clone(),
            max_wait: all.consumer.fetch_max_wait.unwrap_or(all.share.max_wait),
            max_bytes: all.consumer.fetch_max_bytes,
            ..all.share
        };
        security.apply(&mut all.net, &all.cluster.seeds)?;
        Ok(all)
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(settings: I) -> Self {
        Self(settings.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

fn unknown(name: &str) -> Error {
    let lowered = name.to_lowercase().replace(['_', '-'], ".");
    let names = TABLE.iter().flat_map(|row| row.names.iter().copied()).chain(IGNORED.split(' '));
    let distance = |known: &&str| strsim::damerau_levenshtein(&lowered, known);
    let is_short = name.len() <= 80;
    let nearest = names.filter(|known| is_short && !known.ends_with('.')).min_by_key(distance);
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-".contains(&byte));
    Error::invalid(match nearest.filter(|nearest| distance(nearest) <= 3.min(nearest.len() / 3)) {
        _ if is_short && is_plain && name.starts_with("sasl.kerberos.") => {
            format!("{name:?} cannot be set: ottla does not support Kerberos")
        }
        Some(nearest) => {
            format!("{name:?} is not a setting that ottla supports; did you mean {nearest}?")
        }
        None if is_short
            && is_plain
            && (name.contains('.') || name == "username" || name == "password") =>
        {
            format!("{name:?} is not a setting that ottla supports")
        }
        None => {
            "one name is not that of a setting, and is not shown since it may be part of a secret; \
                 does a line that continues lack its backslash?"
                .to_owned()
        }
    })
}

/// Shows no values, since they may be secrets.
impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_known = |name: &&String| TABLE.iter().any(|row| row.names.contains(&name.trim()));
        f.debug_list()
            .entries(self.0.iter().map(|(name, _)| name).filter(is_known))
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
