//! The harness for ottla's scenarios.
//!
//! A scenario is written once, against [`Harness`]. [`scenarios!`] runs it on the testkit, in
//! memory and under paused time, and on real Apache Kafka. What is in a log is judged by
//! [`Probe`], which shares no logic with the client.

mod embedded;
pub mod fuzzing;
mod harness;
pub mod kafka;
mod memory_store;
mod probe;
pub mod sim;
mod tap;
pub mod workload;

pub use embedded::{Embedded, simulate};
pub use harness::{Context, Harness, eventually, log_to_test_output, within};
pub use memory_store::MemoryStore;
pub use probe::{Logged, Probe};
pub use tap::{Exchange, Tap, open};

#[doc(hidden)]
pub use ottla::GroupProtocol;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/admin.md")]
#[doc = include_str!("../../docs/consuming.md")]
#[doc = include_str!("../../docs/from-rdkafka.md")]
#[doc = include_str!("../../docs/managed-services.md")]
#[doc = include_str!("../../docs/monitoring.md")]
#[doc = include_str!("../../docs/processing.md")]
#[doc = include_str!("../../docs/producing.md")]
#[doc = include_str!("../../docs/security.md")]
#[doc = include_str!("../../docs/share-groups.md")]
#[doc = include_str!("../../docs/testing.md")]
#[doc = include_str!("../../docs/transactions.md")]
struct ManualSamples;

/// Makes two tests of each `async fn(&Context)`: `NAME::embedded` and `NAME::kafka`.
///
/// `shared` scenarios run side by side on one cluster. `alone` ones break brokers, and get the
/// cluster to themselves. `in both` runs one under each group protocol, as `NAME::classic::..` and
/// `NAME::consumer::..`. `since` names the oldest Kafka release that a scenario needs.
#[macro_export]
macro_rules! scenarios {
    ($($lease:ident $name:ident $(in $both:ident)? $(since $since:literal)?;)*) => {$(
        $crate::tests!([embedded kafka] $lease $name [$($since)?] $($both)?);
    )*};
}

/// Like [`scenarios!`], for those that need Java or something else that only real Kafka has.
#[macro_export]
macro_rules! kafka_scenarios {
    ($($lease:ident $name:ident $(in $both:ident)? $(since $since:literal)?;)*) => {$(
        $crate::tests!([kafka] $lease $name [$($since)?] $($both)?);
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! tests {
    ($on:tt $lease:ident $name:ident $since:tt) => {
        mod $name {
            $crate::tests!(@each $on $lease $name $since Auto, super::$name);
        }
    };
    ($on:tt $lease:ident $name:ident $since:tt both) => {
        mod $name {
            mod classic {
                $crate::tests!(@each $on $lease $name $since Classic, super::super::$name);
            }
            mod consumer {
                $crate::tests!(@each $on $lease $name ["4.0"] Consumer, super::super::$name);
            }
        }
    };
    (@each [embedded kafka] $lease:ident $name:ident $since:tt $protocol:ident, $scenario:path) => {
        #[test]
        fn embedded() {
            $crate::Embedded::run($crate::GroupProtocol::$protocol, $scenario);
        }

        $crate::tests!(@each [kafka] $lease $name $since $protocol, $scenario);
    };
    (@each [kafka] $lease:ident $name:ident [$($since:literal)?] $protocol:ident, $scenario:path) => {
        #[test]
        #[ignore = "needs Java and Maven to run real Kafka: use `just test-kafka`"]
        fn kafka() {
            let (since, protocol) = (None$(.or(Some($since)))?, $crate::GroupProtocol::$protocol);
            $crate::kafka::$lease(stringify!($name), since, protocol, $scenario);
        }
    };
}
