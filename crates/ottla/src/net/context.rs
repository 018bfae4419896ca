//! What every connection of a client shares.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;

use super::peers::Peers;
use super::sasl::Sasl;
use super::settings::NetSettings;
#[cfg(feature = "tls")]
use super::tls::Connector;
use crate::backoff::Backoff;
use crate::error::Result;
use crate::runtime::Runtime;

pub(crate) struct Net {
    pub(crate) settings: NetSettings,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) peers: Peers,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Connector>,
    pub(super) sasl: Option<Sasl>,
    /// Whether the broker that was dialled last can confirm its cluster id and node id (KIP-1242).
    pub(super) can_confirm_addressee: AtomicBool,
    /// How long the last socket took to connect. The next one is not overdue before that.
    pub(super) last_connect_time: Mutex<Duration>,
}

impl Net {
    pub(crate) fn new(settings: NetSettings, runtime: Arc<Runtime>) -> Result<Self> {
        let sasl = settings.sasl.clone()?;
        if let Some(sasl) = &sasl {
            sasl.validate()?;
        }
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: settings.tls.clone().map(Connector::new).transpose()?,
            sasl,
            settings,
            runtime,
            peers: Peers::default(),
            can_confirm_addressee: AtomicBool::new(false),
            last_connect_time: Mutex::default(),
        })
    }

    pub(crate) fn reconnect_backoff(&self) -> Backoff {
        let retry = self.runtime.retry;
        let policy = retry
            .first_backoff(self.settings.reconnect_backoff.unwrap_or(retry.first_backoff))
            .max_backoff(self.settings.max_reconnect_backoff.unwrap_or(retry.max_backoff));
        Backoff::new(&policy, self.runtime.random())
    }
}
