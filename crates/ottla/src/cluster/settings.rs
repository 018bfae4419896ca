//! Where the cluster is, and how its metadata is kept.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::net::NetSettings;
use crate::types::Address;

#[derive(Debug, Clone)]
pub(crate) struct ClusterSettings {
    /// Each may be a list, separated by commas.
    pub(crate) bootstrap_servers: Vec<String>,
    pub(crate) metadata_max_age: Duration,
    pub(crate) auto_create_topics: bool,
    /// Whether the client follows its addresses if they come to lead to another cluster.
    pub(crate) may_change_cluster: bool,
    pub(crate) pushes_metrics: bool,
    #[cfg(feature = "metrics-0_25")]
    pub(crate) report_every: Option<Duration>,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            bootstrap_servers: Vec::new(),
            metadata_max_age: Duration::from_secs(300),
            auto_create_topics: false,
            may_change_cluster: false,
            pushes_metrics: true,
            #[cfg(feature = "metrics-0_25")]
            report_every: None,
        }
    }
}

impl ClusterSettings {
    pub(super) fn bootstrap_addresses(&self, net: &NetSettings) -> Result<Vec<Address>> {
        let mut addresses = Vec::new();
        for list in &self.bootstrap_servers {
            for server in list.split(|c: char| c == ',' || c.is_whitespace()) {
                if !server.is_empty() {
                    net.check_scheme(server)?;
                    addresses.push(Address::parse(server).map_err(Error::invalid)?);
                }
            }
        }
        if addresses.is_empty() {
            return Err(Error::invalid("no bootstrap server was given"));
        }
        Ok(addresses)
    }
}
