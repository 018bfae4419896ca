//! An Apache Kafka client for tokio, with no C anywhere.
//!
//! ```
//! use ottla::{Client, Record};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = ottla_testkit::Cluster::start(1).await?;
//! # cluster.create_topic("orders", 1);
//! # let bootstrap_servers = cluster.bootstrap();
//! let client = Client::builder(bootstrap_servers).connect().await?;
//!
//! let producer = client.producer().build()?;
//! producer.send(Record::new("orders").key("17").value("paid")).await?;
//! producer.close().await?;
//!
//! let mut consumer = client.consumer().group("billing").subscribe(["orders"])?;
//! while let Some(message) = consumer.recv().await? {
//!     println!("{:?}", message.value());
//!     message.ack();
//! #   break;
//! }
//! consumer.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Client`], and then [`Producer`] or [`Consumer`]. Three rules hold by default:
//!
//! - A confirmed record is in the log once and in order, and a failed one is either certainly
//!   not written or of unknown outcome ([`WriteOutcome`]).
//! - A record counts as processed when it is acknowledged ([`Message::ack`]), and no commit
//!   passes one that is not.
//! - What the client can repair, it repairs. That shows in [`tracing`]'s logs, [`Health`],
//!   [`Metrics`] and [`Event`]s, and never as an error.
//!
//! | Cargo feature | Default | Adds |
//! |---|---|---|
//! | `gzip`, `snappy`, `lz4`, `zstd` | yes | that codec |
//! | `tls` | yes | TLS, with keys and trust from PEM |
//! | `keystores` | yes | keys and trust from PKCS#12 and JKS |
//! | `kerberos` | no | SASL GSSAPI: `Kerberos` |
//! | `rare-signatures` | yes | keys and certificates on P-521, and RSA-PSS with a salt of any length |
//! | `oidc` | no | tokens from an OpenID Connect provider |
//! | `msk-iam` | no | IAM access to Amazon MSK |
//! | `aws-credentials` | no | the same, with credentials from wherever AWS's tools find them |
//! | `aws-credential-types-1` | no | the same, with a provider of your own from the AWS SDK |
//! | `google-iam` | no | IAM access to Google's Managed Service for Apache Kafka |
//! | `rustls-0_23` | no | TLS with a rustls configuration of your own |
//! | `metrics-0_25` | no | reporting through version 0.25 of the `metrics` crate |
//! | `fuzzing` | no | entry points for fuzzing the decoders |
//!
//! None of them needs a C compiler. A feature that ties your code to another crate is named for that
//! crate's version, so that a later one can be added beside it.

pub mod admin;
mod backoff;
pub mod blocking;
mod client;
mod cluster;
mod consumer;
mod error;
mod fetch;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod group;
mod net;
mod process;
mod producer;
mod properties;
mod rpc;
mod runtime;
mod sample;
mod share;
mod stats;
mod transaction;
mod types;
mod watermarks;

pub use backoff::RetryPolicy;
#[doc(no_inline)]
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use cluster::{
    BrokerHealth, BrokerState, Diagnosis, Health, MemberState, TopicLayout, WaitingRecord,
};
pub use consumer::{
    Assigned, Batch, Consumer, ConsumerBuilder, Control, Event, FileOffsetStore, GroupMetadata,
    Isolation, Lost, Message, OffsetReset, OffsetStore, PartitionStream, PartitionStreams, Receipt,
    Revoked, StoreContext, StoredOffset, StoredOffsets,
};
pub use error::{BoxError, Error, ErrorKind, Recovery, Result, UserFuture, WriteOutcome};
pub use fetch::{HeaderIter, HeaderRef, RecordRef, Records};
pub use group::{AssignContext, Assignor, CustomStrategy, GroupMember, GroupProtocol, Strategy};
#[cfg(feature = "kerberos")]
pub use net::sasl::Kerberos;
#[cfg(feature = "msk-iam")]
pub use net::sasl::MskIam;
#[cfg(feature = "oidc")]
pub use net::sasl::Oidc;
pub use net::sasl::{
    Sasl, SaslContext, SaslMechanism, SaslSession, Token, TokenContext, TokenProvider,
};
#[cfg(feature = "tls")]
pub use net::tls::{Tls, TlsSource};
pub use net::{ConnectionCheck, ConnectionStep, DialFuture, DialTarget, Dialer, Socket, TcpDialer};
pub use process::{Order, PermanentFailure, ProcessOptions};
pub use producer::{
    Acks, Compression, Delivery, DeliveryReport, KeyHash, PartitionContext, Partitioner, Producer,
    ProducerBuilder, Purge, Record, SentRecord, TrySendError, Written,
};
pub use properties::{Dialect, Properties};
pub use share::{ShareConsumer, ShareConsumerBuilder, ShareMessage};
pub use stats::{BrokerMetrics, Distribution, Metrics, PartitionMetrics, TopicMetrics};
pub use transaction::{Transaction, TransactionalProducer};
pub use types::{Header, Payload, Position, TopicPartition};
