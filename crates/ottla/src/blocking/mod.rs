//! ottla for programs that have no async runtime.
//!
//! A [`Client`] runs its connections on one thread of its own, so records are sent, and heartbeats
//! and commits go on, between calls. The builders, records, messages and errors are those of the
//! async API.
//!
//! ```no_run
//! # fn main() -> ottla::Result<()> {
//! use ottla::{Record, blocking};
//!
//! let client = blocking::Client::connect(ottla::Client::builder(["localhost:9092"]))?;
//!
//! let producer = client.producer(|builder| builder.build())?;
//! producer.send(Record::new("orders").key("17").value("paid"))?;
//! producer.close()?;
//!
//! for message in client.consumer(|builder| builder.group("billing").subscribe(["orders"]))? {
//!     let message = message?;
//!     println!("{:?}", message.value());
//!     message.ack();
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Whatever has no blocking form here, such as admin calls and transactions, goes through
//! [`Client::block_on`].
//!
//! # Panics
//!
//! A call that waits panics inside an async task of tokio's, and inside [`Client::block_on`]. Use the
//! async API there. Dropping a producer or a consumer never panics. It blocks until the close has ended,
//! except in a task that was spawned on the client's own thread, where nothing can wait.

mod background;
mod client;
mod consumer;
mod producer;

pub use client::Client;
pub use consumer::Consumer;
pub use producer::Producer;
