//! The records that `perf produce` sends. They compress about as real logs do.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const MOST_RECORDS: usize = 65_536;
const MOST_BYTES: usize = 8_000_000;

/// Keys and values, to be sent in turn. They are the same on every run.
pub(super) fn pool(size: usize) -> Vec<(String, Vec<u8>)> {
    let mut random = SmallRng::seed_from_u64(0);
    let records = (0..(MOST_BYTES / size.max(1)).clamp(1, MOST_RECORDS)).map(|index| {
        let (user, item, ms) = (
            random.random_range(0..1_000_000),
            random.random_range(0..100_000),
            random.random_range(0..1000),
        );
        let line = format!(r#"{{"user":{user},"path":"/item/{item}","status":200,"ms":{ms}}}"#);
        let mut value = line.repeat(size.div_ceil(line.len())).into_bytes();
        value.truncate(size);
        value.shrink_to_fit();
        (format!("key-{index:08}"), value)
    });
    records.collect()
}
