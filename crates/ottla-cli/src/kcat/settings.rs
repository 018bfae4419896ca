//! kcat's settings: its flags, its files and its defaults.

use std::path::{Path, PathBuf};

use ottla::Properties;

use super::args::{Args, Mode};
use crate::connection::names_a_cluster;
use crate::failure::{Failure, Result};
use crate::files::{read_text, unusable};

type Settings = Vec<(String, String)>;

/// In the order in which they apply. As in kcat, a file that no -F names is read last, and so wins over -X.
pub(super) fn gather(args: &Args) -> Result<Settings> {
    let mut settings = Settings::new();
    let mut files = Vec::new();
    for (flag, value) in &args.sources {
        match (flag, &value[..]) {
            ('F', "-" | "none") => files.push(None),
            ('F', path) => {
                settings.extend(read(Path::new(path))?);
                files.push(Some(path));
            }
            ('z', codec) => settings.push(("compression.codec".into(), codec.into())),
            (_, "list" | "help" | "dump") => {}
            (_, setting) => {
                let (name, value) = setting.split_once('=').ok_or_else(|| {
                    Failure::Usage("-X takes NAME=VALUE, `list` or `dump`".into())
                })?;
                settings.push((name.into(), value.into()));
            }
        }
    }
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let named = variable("KCAT_CONFIG")
        .or(variable("KAFKACAT_CONFIG"))
        .filter(|_| files.iter().all(Option::is_none));
    let home = variable("HOME").filter(|_| files.is_empty());
    let mut usual = home.iter().flat_map(|home| {
        [".config/kcat.conf", ".config/kafkacat.conf"].map(|file| home.join(file))
    });
    if let Some(path) = named.or_else(|| usual.find(|path| path.is_file())) {
        settings.extend(read(&path)?);
    }
    settings.extend(args.brokers.clone().map(|brokers| ("bootstrap.servers".into(), brokers)));
    Ok(settings)
}

/// Unlike a file of Java's, it has no continued lines, and a backslash escapes only `:` and `=`.
fn read(path: &Path) -> Result<Settings> {
    let mut settings = Settings::new();
    for (line, number) in read_text(path)?.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.replace(r"\:", ":").replace(r"\=", "=");
        let setting = line.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, value) = setting
            .ok_or_else(|| unusable(path, format_args!("line {number} is not NAME=VALUE")))?;
        settings.push((name.into(), value.into()));
    }
    Ok(settings)
}

/// What `-X list` or `-X dump` prints, if either is given. kcat's dump shows passwords, and this does not.
pub(super) fn listing(args: &Args, given: &Settings) -> Option<String> {
    let is_asked = |word: &str| args.sources.contains(&('X', word.into()));
    if is_asked("list") || is_asked("help") {
        return Some("ottla takes the names of librdkafka's and Java's settings. Its manual lists them in configuration.md.".into());
    }
    let line = |(name, value): &(String, String)| {
        let is_secret =
            ["password", "secret", "passphrase", "jaas", "key.pem", "proxy", "user.info"]
                .iter()
                .any(|word| name.contains(word))
                || (name == "schema.registry.url" && value.contains('@'));
        format!("{name} = {}", if is_secret { "[redacted]" } else { value })
    };
    is_asked("dump").then(|| Vec::from_iter(given.iter().map(line)).join("\n"))
}

pub(super) fn with_defaults(args: &Args, mode: Mode, given: Settings) -> Result<Properties> {
    let creates_topics = matches!(mode, Mode::Produce | Mode::List);
    let defaults = [
        ("client.id", "rdkafka"),
        ("group.protocol", "classic"),
        ("allow.auto.create.topics", if creates_topics { "true" } else { "false" }),
    ];
    let defaults = defaults.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut properties = Properties::from_iter(defaults.into_iter().chain(given));
    if !names_a_cluster(&properties) {
        return Err(Failure::Usage("-b is missing".into()));
    }
    match &args.group {
        Some(group) => _ = properties.set("group.id", group),
        // Only stored offsets have a use for a group that the settings name.
        None if !args.offsets.iter().any(|offset| offset == "stored") => {
            _ = properties.set("group.id", "")
        }
        None => {}
    }
    Ok(properties)
}
