//! One socket to one broker: opening it, and pipelining requests over it.
//!
//! [`dial()`] makes a [`Connection`]. That is only a handle: a task owns the socket, and judges by
//! the bytes that arrive whether the broker is alive. What all connections have learnt about one
//! broker adds up to its [`Peer`].

mod checks;
mod connection;
mod connection_task;
mod context;
mod dial;
mod dialer;
mod estimate;
mod frames;
#[cfg(feature = "oidc")]
pub(crate) mod http;
mod io_error;
mod liveness;
mod login;
mod peers;
mod race;
pub(crate) mod sasl;
mod settings;
mod status;
#[cfg(feature = "tls")]
pub(crate) mod tls;

pub(crate) use checks::Checklist;
pub use checks::{ConnectionCheck, ConnectionStep};
pub(crate) use connection::{Connection, PendingResponse};
pub(crate) use connection_task::NoResponse;
pub(crate) use context::Net;
pub(crate) use dial::{Dial, dial};
pub use dialer::{DialFuture, DialTarget, Dialer, Socket, TcpDialer};
pub(crate) use estimate::LinkEstimate;
#[cfg(feature = "fuzzing")]
pub(crate) use frames::FrameReader;
pub(crate) use liveness::SILENCE;
pub(crate) use peers::{BOOTSTRAP, CONTROL, FURTHER_PRODUCE, Peer, is_optional};
pub(crate) use race::{all_failed, race};
pub(crate) use settings::{AddressFamily, NetSettings};
