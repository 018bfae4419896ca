//! Round trips, and what the decoders do with bytes that no honest peer sends.

mod batch;
mod compression;
mod frame;
mod guard;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
