//! The steps of making a connection, noted one by one for a diagnosis.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::Error;
use crate::runtime::now;

/// A step on the way to a working connection. They are taken in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConnectionStep {
    /// Resolving the host's name.
    Dns,
    /// Opening a socket.
    Tcp,
    /// The TLS handshake, if the client uses TLS.
    Tls,
    /// Agreeing on the versions of Kafka's APIs.
    Versions,
    /// Logging in, if the client uses SASL.
    Login,
    /// Asking for the cluster's id and brokers. Its time is one round trip.
    Metadata,
}

/// How one step went.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConnectionCheck {
    /// The step.
    pub step: ConnectionStep,
    /// The IP address that it was taken at. Resolving has none.
    pub ip: Option<IpAddr>,
    /// How long it took.
    pub took: Duration,
    /// What was found, such as each certificate. These are lines for people, and their wording may
    /// change. They quote the peer, so escape them before they reach a terminal.
    pub findings: Vec<String>,
    /// Why it failed, if it did. No further step is then taken at this IP address.
    pub error: Option<Error>,
}

/// The steps that have been begun at one IP address.
pub(crate) struct Checklist {
    ip: Option<IpAddr>,
    steps: Mutex<Vec<(Instant, ConnectionCheck)>>,
}

impl Checklist {
    pub(crate) fn new(ip: Option<IpAddr>) -> Self {
        Self { ip, steps: Mutex::default() }
    }

    /// Ends the step before. To begin one again forgets it, and all that followed it.
    pub(crate) fn begin(&self, step: ConnectionStep) {
        let mut steps = self.steps.lock();
        if let Some(index) = steps.iter().position(|(_, check)| check.step == step) {
            steps.truncate(index);
        } else if let Some((began, previous)) = steps.last_mut() {
            previous.took = now() - *began;
        }
        let check = ConnectionCheck {
            step,
            ip: self.ip,
            took: Duration::ZERO,
            findings: Vec::new(),
            error: None,
        };
        steps.push((now(), check));
    }

    /// Adds to what the current step has found.
    pub(crate) fn note(&self, finding: String) {
        self.note_all(vec![finding]);
    }

    pub(crate) fn note_all(&self, findings: Vec<String>) {
        if let Some((_, check)) = self.steps.lock().last_mut() {
            check.findings.extend(findings);
        }
    }

    /// Ends the current step, which has failed if there is an `error`.
    pub(crate) fn finish(self, error: Option<Error>) -> Vec<ConnectionCheck> {
        let mut steps = self.steps.into_inner();
        if let Some((began, last)) = steps.last_mut() {
            last.took = now() - *began;
            last.error = error;
        }
        steps.into_iter().map(|(_, check)| check).collect()
    }
}
