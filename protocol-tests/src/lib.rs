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
pub mod mocks;
mod probe;
pub mod sim;
mod tap;
pub mod workload;

pub use embedded::{Embedded, simulate};
pub use harness::{Context, Harness, eventually, log_to_test_output, within};
pub use memory_store::MemoryStore;
pub use probe::{Logged, Probe};
pub use tap::{Exchange, Tap, Traffic, open};

#[doc(hidden)]
pub use ottla::GroupProtocol;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/admin.md")]
#[doc = include_str!("../../docs/configuration.md")]
#[doc = include_str!("../../docs/consuming.md")]
#[doc = include_str!("../../docs/from-rdkafka.md")]
#[doc = include_str!("../../docs/managed-services.md")]
#[doc = include_str!("../../docs/monitoring.md")]
#[doc = include_str!("../../docs/processing.md")]
#[doc = include_str!("../../docs/producing.md")]
#[doc = include_str!("../../docs/security.md")]
#[doc = include_str!("../../docs/kerberos.md")]
#[doc = include_str!("../../docs/share-groups.md")]
#[doc = include_str!("../../docs/testing.md")]
#[doc = include_str!("../../docs/transactions.md")]
struct ManualSamples;

/// Makes two tests of each `async fn(&Context)`: `NAME::embedded` and `NAME::kafka`.
///
/// `shared` scenarios run side by side on one cluster. `alone` ones break brokers, and get the
/// cluster to themselves. [`brief_offsets`](kafka::brief_offsets) and [`with_acls`](kafka::with_acls)
/// ones get a real cluster with other settings. `in both` runs one under each group protocol, as
/// `NAME::classic::..` and `NAME::consumer::..`.
///
/// `since` names the oldest Kafka release that a scenario needs. The test is then named like
/// `NAME::kafka_since_2_4`, by which `just test-kafka` leaves it out on an older one.
#[macro_export]
macro_rules! scenarios {
    ($($lease:ident $name:ident $(in $both:ident)? $(since $since:tt)?;)*) => {$(
        $crate::tests!([embedded kafka] $lease $name [$($since)?] $($both)?);
    )*};
}

/// Like [`scenarios!`], for those that need Java or something else that only real Kafka has.
#[macro_export]
macro_rules! kafka_scenarios {
    ($($lease:ident $name:ident $(in $both:ident)? $(since $since:tt)?;)*) => {$(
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
    (@each [kafka] $lease:ident $name:ident $since:tt $protocol:ident, $scenario:path) => {
        $crate::name_for_release!($since $lease $name $since $protocol, $scenario);
    };
    (@kafka $test:ident $lease:ident $name:ident [$($since:tt)?] $protocol:ident, $scenario:path) => {
        #[test]
        #[ignore = "needs Java and Maven to run real Kafka: use `just test-kafka`"]
        fn $test() {
            let (since, protocol) = (None$(.or(Some($since)))?, $crate::GroupProtocol::$protocol);
            $crate::kafka::$lease(stringify!($name), since, protocol, $scenario);
        }
    };
}

/// A table, because a declarative macro cannot make a name from a string.
#[doc(hidden)]
#[macro_export]
macro_rules! name_for_release {
    ([] $($rest:tt)*) => { $crate::tests!(@kafka kafka $($rest)*); };
    (["2.2"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_2_2 $($rest)*); };
    (["2.3"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_2_3 $($rest)*); };
    (["2.4"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_2_4 $($rest)*); };
    (["2.5"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_2_5 $($rest)*); };
    (["2.6"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_2_6 $($rest)*); };
    (["2.7"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_2_7 $($rest)*); };
    (["2.8"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_2_8 $($rest)*); };
    (["3.0"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_0 $($rest)*); };
    (["3.1"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_1 $($rest)*); };
    (["3.2"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_2 $($rest)*); };
    (["3.3"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_3 $($rest)*); };
    (["3.4"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_4 $($rest)*); };
    (["3.5"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_5 $($rest)*); };
    (["3.6"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_6 $($rest)*); };
    (["3.7"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_7 $($rest)*); };
    (["3.8"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_8 $($rest)*); };
    (["3.9"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_3_9 $($rest)*); };
    (["4.0"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_4_0 $($rest)*); };
    (["4.1"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_4_1 $($rest)*); };
    (["4.2"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_4_2 $($rest)*); };
    (["4.3"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_4_3 $($rest)*); };
    (["4.4"] $($rest:tt)*) => { $crate::tests!(@kafka kafka_since_4_4 $($rest)*); };
}
