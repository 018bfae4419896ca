//! The names that the Java client and librdkafka give their settings, mapped onto ours.
//!
//! A name is either applied (`table`), or listed with the reason why it is not (`unapplied`): none is
//! dropped silently. No error or log line shows a value that may be a secret.

mod aws;
mod draft;
mod file;
pub(crate) mod jaas;
mod kerberos;
mod names;
mod oauth;
#[cfg(feature = "oidc")]
mod oidc;
mod providers;
mod sasl;
mod security;
mod settings;
mod table;
mod tls;
mod unapplied;
mod values;

use std::fmt;

use crate::error::{Error, Result};
use crate::types::quoted;
use draft::Draft;
use names::Known;
use providers::{Providers, is_provider_setting};
pub use settings::Dialect;
pub(crate) use settings::Settings;
use unapplied::{Fate, Unapplied};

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
#[doc(alias = "ClientConfig")]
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
        let last = |name: &str| {
            self.0.iter().rfind(|(given, _)| names::is_same_setting(given.trim(), name))
        };
        let (_, value) = last(name).or_else(|| last(names::stand_in(name)?))?;
        Some(value.trim())
    }

    pub(crate) fn to_settings(&self, dialect: Dialect) -> Result<Settings> {
        self.to_draft(dialect)?.finish()
    }

    fn to_draft(&self, dialect: Dialect) -> Result<Draft> {
        let providers = Providers::new(&self.0);
        let mut draft = Draft::new(dialect);
        for (name, given) in &self.0 {
            let name = name.trim();
            if is_provider_setting(name) {
                continue;
            }
            let known = names::find(name).ok_or_else(|| names::unknown_name(name))?;
            let value = providers
                .expand(given)
                .map_err(|why| Error::invalid(format!("{name} has {why}")))?;
            // A space at the end of a password may be part of it.
            let is_password =
                [".password", ".secret", ".passphrase"].iter().any(|end| name.ends_with(end));
            if is_password && value.ends_with([' ', '\t']) {
                tracing::warn!(
                    "{name} ends in a space, which counts as part of it here, though not in Java"
                );
            }
            let value = if is_password { &value } else { value.trim() };
            let outcome = match known {
                Known::Applied(row) => match (row.set)(&mut draft, value) {
                    Err(expected) if names::was_ignored(name) => {
                        tracing::warn!("{name} has no effect as it is given: expected {expected}");
                        Ok(())
                    }
                    outcome => outcome.map_err(|expected| format!("expected {expected}")),
                },
                Known::Unapplied(entry) => pass_over(name, value, entry),
            };
            outcome.map_err(|why| {
                let is_secret = name.ends_with("jaas.config") || name.ends_with(".extensions");
                // What a provider has put in is not shown.
                let shown = if is_secret { "as given".into() } else { quoted(given.trim()) };
                Error::invalid(format!("{name} cannot be {shown}: {why}"))
            })?;
        }
        Ok(draft)
    }
}

/// The error is the reason for a refusal.
fn pass_over(name: &str, value: &str, entry: &Unapplied) -> Result<(), String> {
    let reason = entry.reason;
    match entry.fate {
        Fate::Refused(_) if entry.is_unmet(value) => return Err(reason.to_owned()),
        Fate::Warned(_) if entry.is_unmet(value) => {
            tracing::warn!("{name} has no effect, since {reason}")
        }
        _ => tracing::info!(name, "ignoring a setting that has no meaning in ottla"),
    }
    Ok(())
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(settings: I) -> Self {
        Self(settings.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Shows no values, since they may be secrets.
impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_known = |name: &&String| matches!(names::find(name.trim()), Some(Known::Applied(_)));
        f.debug_list()
            .entries(self.0.iter().map(|(name, _)| name).filter(is_known))
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
