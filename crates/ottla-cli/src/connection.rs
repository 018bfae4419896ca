//! The options that every command shares: where the cluster is, and the client's settings.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ottla::{Client, ClientBuilder, Properties};

use crate::failure::{Failure, Result};
use crate::files::{read_text, unusable};
use crate::notices;

const DEFAULT_MAX_REQUEST_SIZE: usize = 1 << 20;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Brokers to start from
    #[arg(short, long, global = true, value_name = "HOST:PORT,…")]
    bootstrap_server: Option<String>,
    /// A setting, by its Java or librdkafka name; repeatable
    #[arg(short = 'X', global = true, value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// A properties file of settings, which -X and -b override
    #[arg(short = 'F', long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// The file may be a pipe, which can be read only once.
    #[arg(skip)]
    from_file: OnceLock<Properties>,
}

impl Connection {
    pub(crate) fn is_given(&self) -> bool {
        self.bootstrap_server.is_some()
            || !self.settings.is_empty()
            || self.command_config.is_some()
    }

    pub(crate) fn properties(&self) -> Result<Properties> {
        if let Some(path) =
            self.command_config.as_deref().filter(|_| self.from_file.get().is_none())
        {
            let _ = self.from_file.set(read(path)?);
        }
        let mut properties = self.from_file.get().cloned().unwrap_or_default();
        for (setting, number) in self.settings.iter().zip(1..) {
            // The text is not shown, since it may have a password in it.
            let (name, value) = setting.split_once('=').ok_or_else(|| {
                Failure::Usage(format!("-X number {number} has no `=`; expected KEY=VALUE"))
            })?;
            properties.set(name, value);
        }
        if let Some(servers) = &self.bootstrap_server {
            properties.set("bootstrap.servers", servers);
        }
        Ok(properties)
    }

    /// The same, with one more setting.
    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        self.settings.push(format!("{name}={value}"));
        self
    }

    /// A setting's value, if it comes from the file and no -X overrides it.
    pub(crate) fn only_in_file(&self, name: &str) -> Result<Option<String>> {
        let is_overridden = self.settings.iter().any(|given| given.split('=').next() == Some(name));
        Ok(self
            .properties()?
            .get(name)
            .filter(|value| !is_overridden && !value.is_empty())
            .map(str::to_owned))
    }

    pub(crate) fn builder(&self) -> Result<ClientBuilder> {
        let properties = self.properties()?;
        let builder = Client::from_properties(&properties, ottla::Dialect::Ottla)?;
        if !names_a_cluster(&properties) {
            return Err(Failure::Usage(
                "no bootstrap server was given: use -b HOST:PORT".to_owned(),
            ));
        }
        Ok(builder)
    }

    /// Connects, and from then on says so whenever the cluster keeps the command waiting.
    pub(crate) async fn connect(&self) -> Result<Client> {
        let client = self.builder()?.connect().await?;
        notices::watch(client.health());
        Ok(client)
    }
}

/// The most that a record may take.
pub(crate) fn largest_record(properties: &Properties) -> usize {
    let given = properties.get("max.request.size").and_then(|size| size.parse().ok());
    given.unwrap_or(DEFAULT_MAX_REQUEST_SIZE)
}

pub(crate) fn names_a_cluster(properties: &Properties) -> bool {
    ["bootstrap.servers", "bootstrap.controllers"].iter().any(|name| properties.get(name).is_some())
}

fn read(path: &Path) -> Result<Properties> {
    Properties::parse(&read_text(path)?).map_err(|error| unusable(path, error))
}

/// Reads `KEY=VALUE`.
pub(crate) fn pair(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
