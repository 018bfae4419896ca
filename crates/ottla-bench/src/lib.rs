//! ottla beside other Kafka clients.
//!
//! Each client is a program that takes one [`job`], and prints what that cost. The [`runner`] side
//! starts brokers and those programs. `go/` and `java/` hold two more, which speak the same way.

pub mod job;
#[cfg(feature = "librdkafka")]
pub mod runner;
