//! One socket to one broker: opening it, and pipelining requests over it.

mod connection;
mod dial;
mod dialer;
mod frames;
mod pump;
mod race;

use std::sync::Arc;
use std::time::Duration;

use crate::backoff::check_duration;
use crate::error::{Error, Result};
use crate::runtime::Runtime;
pub(crate) use connection::{Connection, Reply, Unanswered};
pub use dialer::{DialFuture, DialTarget, Dialer, Socket, TcpDialer};
#[cfg(feature = "fuzzing")]
pub(crate) use frames::FrameReader;
pub(crate) use race::{STAGGER, all_failed, race};

#[derive(Clone)]
pub(crate) struct NetSettings {
    pub(crate) client_id: String,
    pub(crate) dialer: Arc<dyn Dialer>,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_response_size: usize,
    pub(crate) max_decoded_size: usize,
}

impl Default for NetSettings {
    fn default() -> Self {
        Self {
            client_id: "ottla".to_owned(),
            dialer: Arc::new(TcpDialer::new()),
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            // Azure's load balancers drop a connection without a word after 240 s.
            idle_timeout: Duration::from_secs(180),
            max_response_size: 128 << 20,
            max_decoded_size: ottla_wire::guard::HEAP_CAP,
        }
    }
}

impl NetSettings {
    pub(crate) fn validate(&self) -> Result<()> {
        if self.client_id.len() > i16::MAX as usize {
            return Err(Error::invalid("the client id is longer than 32,767 bytes"));
        }
        check_size("the largest response", self.max_response_size)?;
        check_size("the largest decoded response", self.max_decoded_size)?;
        check_duration("the connect timeout", self.connect_timeout)?;
        check_duration("the request timeout", self.request_timeout)?;
        check_duration("the idle timeout", self.idle_timeout)
    }
}

/// Refuses a size that the protocol's 32-bit lengths cannot carry.
pub(crate) fn check_size(name: &str, bytes: usize) -> Result<()> {
    if (1..=1 << 30).contains(&bytes) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name} must be from 1 byte to 1 GiB, not {bytes}")))
}

/// Refuses a name that is empty, or that the protocol's 16-bit lengths cannot carry.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if (1..=i16::MAX as usize).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} must have from 1 to 32,767 bytes")))
}

/// What every connection of a client shares.
pub(crate) struct Net {
    pub(crate) settings: NetSettings,
    pub(crate) runtime: Arc<Runtime>,
}
