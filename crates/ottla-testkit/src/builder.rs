//! Setting a cluster up.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::authorizer::Authorizer;
use crate::clock::Clock;
#[cfg(feature = "security")]
use crate::security::{Accounts, TlsFiles};
use crate::state::{Broker, FOREVER, Shared, State};
use crate::{Cluster, Link, Release, serve};

/// The settings of a [`Cluster`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ClusterBuilder {
    brokers: u16,
    port: u16,
    in_memory: bool,
    cluster_id: String,
    release: Release,
    transaction_version: i16,
    failover_delay: Duration,
    link: Option<Link>,
    start_time: Option<SystemTime>,
    cleanup_interval: Duration,
    offsets_retention: Option<Duration>,
    auto_created_partitions: Option<usize>,
    #[cfg(feature = "security")]
    tls: TlsFiles,
    #[cfg(feature = "security")]
    accounts: Accounts,
    authorizer: Option<Authorizer>,
}

impl ClusterBuilder {
    pub(crate) fn new() -> Self {
        Self {
            brokers: 3,
            port: 0,
            in_memory: false,
            cluster_id: "ottla-testkit".to_owned(),
            release: Release::default(),
            transaction_version: 2,
            failover_delay: Duration::ZERO,
            link: None,
            start_time: None,
            cleanup_interval: Duration::from_secs(300),
            offsets_retention: None,
            auto_created_partitions: None,
            #[cfg(feature = "security")]
            tls: TlsFiles::default(),
            #[cfg(feature = "security")]
            accounts: Accounts::default(),
            authorizer: None,
        }
    }

    /// The number of brokers, whose ids count from 1. The default is 3.
    pub fn brokers(self, brokers: u16) -> Self {
        Self { brokers, ..self }
    }

    /// The first broker's port; the others take the ports after it. By default each takes any
    /// free port.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Opens no sockets: clients reach the brokers through [`Cluster::connect`] alone. This suits
    /// tests under tokio's paused time.
    pub fn in_memory(self) -> Self {
        Self { in_memory: true, ..self }
    }

    /// The id that the cluster reports.
    pub fn cluster_id(self, cluster_id: impl Into<String>) -> Self {
        Self { cluster_id: cluster_id.into(), ..self }
    }

    /// Offers only the request versions of an older release.
    pub fn pose_as(self, release: Release) -> Self {
        Self { release, ..self }
    }

    /// The level of the feature `transaction.version`. The default is 2, which is KIP-890.
    pub fn transaction_version(self, transaction_version: i16) -> Self {
        Self { transaction_version, ..self }
    }

    /// How long a stopped or frozen broker keeps its partitions and groups. The default is no
    /// time at all; Kafka's is 9 s.
    pub fn failover_delay(self, failover_delay: Duration) -> Self {
        Self { failover_delay: failover_delay.min(FOREVER), ..self }
    }

    /// Puts the whole cluster behind a link, which every connection then shares.
    pub fn link(self, link: Link) -> Self {
        Self { link: Some(link), ..self }
    }

    /// What the brokers' clocks show at the start; by default, the system's time. They judge
    /// records' timestamps by it. From there they follow tokio's clock, paused or not.
    pub fn start_time(self, start_time: SystemTime) -> Self {
        Self { start_time: Some(start_time), ..self }
    }

    /// How often logs are compacted, and records and offsets past their retention are deleted. The
    /// default is 5 minutes, as for Kafka's `log.retention.check.interval.ms`.
    pub fn cleanup_interval(self, interval: Duration) -> Self {
        Self { cleanup_interval: interval.clamp(Duration::from_millis(1), FOREVER), ..self }
    }

    /// Kafka's `offsets.retention.minutes`. By default, committed offsets never expire.
    ///
    /// An offset stays while a member subscribes to its topic. Otherwise the time counts from its
    /// commit, or in an empty classic group from when the last member went.
    pub fn offsets_retention(self, retention: Duration) -> Self {
        Self { offsets_retention: Some(retention), ..self }
    }

    /// Creates a missing topic, with so many partitions, when a client asks for its metadata and
    /// allows that. By default no topic is created this way.
    #[doc(alias = "auto.create.topics.enable")]
    pub fn auto_create_topics(self, partitions: usize) -> Self {
        Self { auto_created_partitions: Some(partitions.max(1)), ..self }
    }

    /// Starts the brokers on the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If there are no brokers, a port cannot be bound, or a certificate or a key cannot be used.
    pub async fn start(self) -> io::Result<Cluster> {
        let invalid = |message| io::Error::new(io::ErrorKind::InvalidInput, message);
        let others = self.brokers.checked_sub(1).ok_or(invalid("a cluster needs a broker"))?;
        self.port.checked_add(others).ok_or(invalid("the last broker's port would pass 65535"))?;

        let mut state = State::default();
        state.cluster_id = self.cluster_id;
        state.transaction_version = self.transaction_version;
        (state.release, state.failover_delay) = (self.release, self.failover_delay);
        state.link = self.link;
        state.clock = self.start_time.map_or_else(Clock::default, Clock::starting_at);
        state.cleanup_interval = self.cleanup_interval;
        state.offsets_retention = self.offsets_retention;
        state.auto_created_partitions = self.auto_created_partitions;
        state.authorizer = self.authorizer;
        #[cfg(feature = "security")]
        {
            state.tls = self.tls.load()?;
            state.accounts = self.accounts;
        }
        let mut listeners = Vec::new();
        for (index, id) in (0..self.brokers).zip(1..) {
            let broker = if self.in_memory {
                Broker::new(id, format!("broker-{id}.invalid"), 9092)
            } else {
                let listener = bind(if self.port == 0 { 0 } else { self.port + index }).await?;
                let address = listener.local_addr()?;
                listeners.push((id, listener));
                Broker::new(id, address.ip().to_string(), address.port())
            };
            state.brokers.insert(id, broker);
        }

        let (shared, mut tasks) = (Arc::new(Shared::new(state)), JoinSet::new());
        for (id, listener) in listeners {
            tasks.spawn(serve::listen(shared.clone(), id, listener));
        }
        let clock = shared.clone();
        tasks.spawn(async move { tokio::join!(clock.keep_time(), clock.keep_clean()).0 });
        Ok(Cluster::new(shared, tasks))
    }
}

/// TLS, SASL and ACLs, with the cargo feature `security`.
#[cfg(feature = "security")]
impl ClusterBuilder {
    /// Serves TLS alone, with this certificate chain and key, both PEM. The brokers advertise `127.0.0.1`,
    /// or `broker-N.invalid` [in memory](Self::in_memory).
    pub fn tls(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.tls.chain_and_key = Some((chain.into(), key.into()));
        self
    }

    /// Requires a client certificate from one of these authorities, in PEM. Without SASL its subject is the
    /// client's name, as in `User:CN=orders`.
    #[doc(alias = "ssl.client.auth")]
    pub fn client_certificates(mut self, authorities: impl Into<Vec<u8>>) -> Self {
        self.tls.client_authorities = Some(authorities.into());
        self
    }

    /// Requires a login, and adds a user for PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.accounts.passwords.insert(name.into(), password.into());
        self
    }

    /// Requires a login, and adds a user for OAUTHBEARER, who must show exactly this token.
    pub fn oauth_user(mut self, name: impl Into<String>, token: impl Into<String>) -> Self {
        self.accounts.tokens.insert(token.into(), name.into());
        self
    }

    /// Turns ACLs on, and adds a principal such as `User:admin` that is above them. Any other may do only
    /// what an ACL allows, and this one creates those with an admin client.
    #[doc(alias = "super.users", alias = "authorizer.class.name")]
    pub fn super_user(mut self, principal: impl Into<String>) -> Self {
        self.authorizer.get_or_insert_default().super_users.insert(principal.into());
        self
    }
}

async fn bind(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on port {port}: {error}"))
    })
}
