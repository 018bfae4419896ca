//! From settings to a rustls configuration, which is made anew when its files change.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::version::{TLS12, TLS13};

use super::describe::{describe_presented_chain, describe_session};
use super::explain::is_handshake_failure;
use super::identity::Identities;
use super::probe::lacking_suite;
use super::provider::provider;
use super::settings::{Checks, Tls, Version};
use super::source::TlsSource;
use super::suites::{keep_groups, keep_suites};
use super::trust::Trust;
use super::verifier::Verifier;
use crate::error::{Error, ErrorKind, Result};
use crate::net::checks::Checklist;
use crate::net::dialer::Socket;
use crate::net::io_error::socket_error;
use crate::runtime::blocking;

/// How much may be encrypted ahead of the socket. rustls's 64 KiB would make more system calls.
const WRITE_AHEAD: usize = 256 << 10;
/// How much is read from the socket at once. rustls alone would read 4 KiB at a time.
const READ_AHEAD: usize = 128 << 10;

pub(in crate::net) struct Connector(Arc<Shared>);

struct Shared {
    tls: Tls,
    /// The content of each source as last seen, and the last configuration that was sound.
    current: Mutex<(Vec<Bytes>, Arc<ClientConfig>)>,
    has_connected: AtomicBool,
}

impl Connector {
    pub(in crate::net) fn new(tls: Tls) -> Result<Self> {
        if tls.checks != Checks::All {
            tracing::warn!("TLS verification is weakened, so others can pose as a broker");
        }
        let contents = read(&tls)?;
        let config = configure(&tls, &contents)?;
        Ok(Self(Arc::new(Shared {
            tls,
            current: Mutex::new((contents, config)),
            has_connected: false.into(),
        })))
    }

    /// `reconnect` opens a second socket to the same peer, if one is needed to explain a failure.
    pub(in crate::net) async fn connect(
        &self,
        host: &str,
        socket: Box<dyn Socket>,
        reconnect: impl Future<Output = Option<Box<dyn Socket>>>,
        checklist: Option<&Checklist>,
    ) -> Result<Box<dyn Socket>> {
        let name = ServerName::try_from(host.trim_end_matches('.').to_owned());
        let name = name
            .map_err(|_| Error::invalid(format!("{host:?} is not a name that TLS can verify")))?;
        if sources(&self.0.tls).any(TlsSource::is_file) {
            let shared = self.0.clone();
            if let Ok(Err(error)) = blocking(move || Ok(shared.reload())).await {
                tracing::warn!(%error, "keeping the old certificates");
            }
        }
        let config = self.0.current.lock().1.clone();
        let connector = tokio_rustls::TlsConnector::from(config.clone());
        let socket = tokio::io::BufReader::with_capacity(READ_AHEAD, socket);
        let stream = connector.connect_with(name.clone(), socket, |session| {
            session.set_buffer_limit(Some(WRITE_AHEAD))
        });
        let error = match stream.await {
            Ok(stream) => {
                self.0.has_connected.store(true, Relaxed);
                if let Some(checklist) = checklist {
                    checklist.note_all(describe_session(stream.get_ref().1));
                }
                return Ok(Box::new(stream));
            }
            Err(error) => error,
        };
        let is_alert = is_handshake_failure(&error);
        let error = socket_error(error);
        let is_cut_off = error.kind() == ErrorKind::Connection;
        let is_narrowed = self.0.tls.cipher_suites.is_some() || self.0.tls.curves.is_some();
        if is_alert && is_narrowed {
            return Err(error.context(
                "the broker may take nothing in this client's ssl.cipher.suites or ssl.curves.list",
            ));
        }
        if let Some(checklist) = checklist.filter(|_| !is_alert && !is_cut_off) {
            if let Some(socket) = reconnect.await {
                checklist.note_all(describe_presented_chain((*config).clone(), name, socket).await);
            }
            return Err(error);
        }
        // Once the settings have worked, a broker that is going away is the likely cause.
        if (is_alert || is_cut_off)
            && !self.0.has_connected.load(Relaxed)
            && let Some(socket) = reconnect.await
            && let Some(suite) = lacking_suite(name, socket).await
        {
            // A broker that has both kinds, and was only starting up at the first try, gets here
            // too. So the error keeps its kind, and a hang-up is still retried.
            return Err(error.context(format_args!(
                "the broker takes the cipher suite {:#06x} and, it seems, none of ottla's, which has no CBC, \
                 DHE or static RSA; add one of TLS 1.3's, or an ECDHE one with GCM, to its ssl.cipher.suites",
                u16::from(suite)
            )));
        }
        if is_cut_off {
            return Err(error.context(
                "the TLS handshake was cut off, as it is by a plain-text listener, or by a broker whose key \
                 is of a type that this build lacks",
            ));
        }
        Err(error)
    }
}

impl Shared {
    fn reload(&self) -> Result<()> {
        let contents = read(&self.tls)?;
        if self.current.lock().0 == contents {
            return Ok(());
        }
        let config = configure(&self.tls, &contents);
        let mut current = self.current.lock();
        current.0 = contents;
        current.1 = config?;
        drop(current);
        tracing::info!("loaded renewed certificates");
        Ok(())
    }
}

fn sources(tls: &Tls) -> impl Iterator<Item = &TlsSource> {
    tls.trust.iter().chain(&tls.revoked).chain(&tls.identity)
}

fn read(tls: &Tls) -> Result<Vec<Bytes>> {
    sources(tls).map(|source| source.read().map_err(|error| source.unusable(error))).collect()
}

fn configure(tls: &Tls, contents: &[Bytes]) -> Result<Arc<ClientConfig>> {
    if let Some(config) = &tls.ready_made {
        let is_alone = contents.is_empty() && tls.checks == Checks::All && tls.only.is_none();
        let mixed =
            || Error::invalid("a rustls configuration cannot be combined with other TLS settings");
        return is_alone.then(|| config.clone()).ok_or_else(mixed);
    }
    let mut provider = provider(tls.checks)?;
    if let Some(list) = &tls.cipher_suites {
        keep_suites(Arc::make_mut(&mut provider), list)?;
    }
    if let Some(list) = &tls.curves {
        keep_groups(Arc::make_mut(&mut provider), list)?;
    }
    let files = Vec::from_iter(sources(tls).zip(contents));
    let (trusted, rest) = files.split_at(tls.trust.len());
    let (revoked, identity) = rest.split_at(tls.revoked.len());
    let trust = Trust::new(trusted, revoked)?;
    let algorithms = provider.signature_verification_algorithms;
    let versions: &[_] = match tls.only {
        Some(Version::Tls12) => &[&TLS12],
        Some(Version::Tls13) => &[&TLS13],
        None => &[&TLS13, &TLS12],
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(versions)
        .map_err(|_| Error::invalid("ssl.enabled.protocols has no version that ssl.cipher.suites and ssl.curves.list allow"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier {
            trust,
            checks: tls.checks,
            algorithms,
        }));
    Ok(Arc::new(match identity {
        [] => builder.with_no_client_auth(),
        files => builder.with_client_cert_resolver(Arc::new(Identities::new(files, &provider)?)),
    }))
}
