//! Java's `config.providers` (KIP-421): values such as `${file:/run/secrets/kafka:password}` and
//! `${env:PASSWORD}`, which keep secrets out of the settings. They are read once, with the settings.

use std::collections::BTreeMap;
use std::path::Path;

use regex_lite::Regex;

use super::file;
use crate::types::Gather;

const PREFIX: &str = "config.providers";

/// Each alias that `config.providers` lists, with its settings.
pub(super) struct Providers<'a>(BTreeMap<&'a str, Provider<'a>>);

struct Provider<'a> {
    class: &'a str,
    allowed_paths: Option<&'a str>,
    allowed_variables: Option<&'a str>,
}

pub(super) fn is_provider_setting(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl<'a> Providers<'a> {
    pub(super) fn new(entries: &'a [(String, String)]) -> Self {
        let get =
            |name: &str| Some(entries.iter().rfind(|(given, _)| given.trim() == name)?.1.trim());
        let aliases = get(PREFIX).unwrap_or_default().split(',').map(str::trim);
        let provider = |alias: &'a str| {
            let setting = |name: &str| get(&format!("{PREFIX}.{alias}.{name}"));
            let provider = Provider {
                class: setting("class").unwrap_or_default(),
                allowed_paths: setting("param.allowed.paths").filter(|paths| !paths.is_empty()),
                allowed_variables: setting("param.allowlist.pattern"),
            };
            (alias, provider)
        };
        Self(aliases.filter(|alias| !alias.is_empty()).map(provider).gather())
    }

    /// Replaces each `${ALIAS:KEY}` and `${ALIAS:PATH:KEY}`. What names no listed alias is plain text.
    pub(super) fn expand(&self, value: &str) -> Result<String, String> {
        let mut expanded = String::new();
        let mut rest = value;
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            if let Some((variable, tail)) = after.split_once('}')
                && let Some((alias, place)) = variable.split_once(':')
                && let Some(provider) = self.0.get(alias)
            {
                let (path, key) = path_and_key(place);
                expanded += &provider
                    .get(alias, path, key)
                    .map_err(|why| format!("${{{variable}}}: {why}"))?;
                rest = tail;
            } else {
                expanded += "${";
                rest = after;
            }
        }
        Ok(expanded + rest)
    }
}

/// A key may have colons in it, and a path on Windows has one after its drive.
fn path_and_key(place: &str) -> (&str, &str) {
    let has_drive = matches!(place.as_bytes(), [_, b':', b'/' | b'\\', ..]);
    match place.match_indices(':').nth(has_drive.into()) {
        Some((at, _)) => (&place[..at], &place[at + 1..]),
        None => ("", place),
    }
}

impl Provider<'_> {
    /// Java leaves a variable that it cannot find as it is, to be sent as a password. Here that is an error.
    fn get(&self, alias: &str, path: &str, key: &str) -> Result<String, String> {
        match self.class.rsplit('.').next().unwrap_or_default() {
            "FileConfigProvider" => {
                let entries = file::parse(&self.read(Path::new(path))?)?;
                let entry = entries.into_iter().rfind(|(name, _)| name == key);
                Ok(entry.ok_or("the file has no such key")?.1)
            }
            "DirectoryConfigProvider" => {
                let text = self.read(&Path::new(path).join(key))?;
                Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
            }
            "EnvVarConfigProvider" if path.is_empty() => self.variable(key),
            "EnvVarConfigProvider" => Err("a variable of the environment has no path".into()),
            _ => Err(format!(
                "{PREFIX}.{alias}.class must be Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider"
            )),
        }
    }

    fn read(&self, path: &Path) -> Result<String, String> {
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        if let Some(allowed) = self.allowed_paths {
            let real = path.canonicalize().map_err(unreadable)?;
            let mut allowed =
                allowed.split(',').flat_map(|path| Path::new(path.trim()).canonicalize());
            if !allowed.any(|allowed| real.starts_with(allowed)) {
                return Err("it is outside the provider's allowed.paths".into());
            }
        }
        std::fs::read_to_string(path).map_err(unreadable)
    }

    fn variable(&self, name: &str) -> Result<String, String> {
        if let Some(pattern) = self.allowed_variables {
            let pattern = Regex::new(&format!("^(?:{pattern})$")).map_err(|error| {
                format!("the provider's allowlist.pattern is not valid: {error}")
            })?;
            if !pattern.is_match(name) {
                return Err("it is outside the provider's allowlist.pattern".into());
            }
        }
        std::env::var(name).or(Err("it is not set in the environment, or is not UTF-8".into()))
    }
}
