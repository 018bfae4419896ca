//! The harness for ottla's scenarios.
//!
//! A scenario is written once, against [`Harness`]. [`scenarios!`] runs it on the testkit, in
//! memory and under paused time, and on real Apache Kafka. What is in a log is judged by
//! [`Probe`], which shares no logic with the client.

mod embedded;
pub mod fuzzing;
mod harness;
pub mod kafka;
mod probe;
pub mod sim;
mod tap;
pub mod workload;

pub use embedded::{Embedded, simulate};
pub use harness::{Context, Harness, eventually, log_to_test_output, within};
pub use probe::{Logged, Probe};
pub use tap::{Exchange, Tap, open};

/// Makes two tests of each `async fn(&Context)`: `NAME::embedded` and `NAME::kafka`.
///
/// `shared` scenarios run side by side on one cluster. `alone` ones break brokers, and get the
/// cluster to themselves. `since` names the oldest Kafka release that a scenario needs.
#[macro_export]
macro_rules! scenarios {
    ($($lease:ident $name:ident $(since $since:literal)?;)*) => {$(
        mod $name {
            #[test]
            fn embedded() {
                $crate::Embedded::run(super::$name);
            }

            $crate::kafka_test!($lease $name $($since)?);
        }
    )*};
}

/// Like [`scenarios!`], for those that need Java or something else that only real Kafka has.
#[macro_export]
macro_rules! kafka_scenarios {
    ($($lease:ident $name:ident $(since $since:literal)?;)*) => {$(
        mod $name {
            $crate::kafka_test!($lease $name $($since)?);
        }
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! kafka_test {
    ($lease:ident $name:ident $($since:literal)?) => {
        #[test]
        #[ignore = "needs Java and Maven to run real Kafka: use `just test-kafka`"]
        fn kafka() {
            let since = None$(.or(Some($since)))?;
            $crate::kafka::$lease(stringify!($name), since, super::$name);
        }
    };
}
