//! Entry points for fuzzing the decoders, under the cargo feature `fuzzing`.
//!
//! Each takes any bytes and needs no runtime. None may panic, hang or allocate without bound, so
//! anything that a fuzzer reports is a bug in ottla. Each gives `true` if the bytes were valid.
//! How the first bytes select a decoder may change, so a corpus can go stale, but never invalid.
//!
//! ```
//! // In a cargo-fuzz target: fuzz_target!(|data: &[u8]| { ottla::fuzz::response(data); });
//! assert!(!ottla::fuzz::response(b"\x0a\x00\x7f\xff\xff\xff"));
//! ```

use std::hint::black_box;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::FutureExt;
use ottla_wire::api::{SUPPORTED, check_response};
use ottla_wire::batch::RawBatch;
use ottla_wire::frame;
use ottla_wire::messages::FetchRequest;

use crate::fetch::{Fetched, RecordCursor, Records};
use crate::group::assign::PartitionCounts;
use crate::group::{AssignContext, Strategy, payload};
use crate::net::FrameReader;
use crate::net::sasl::scram;
use crate::producer::Compression;
use crate::properties::{Dialect, Properties, jaas};
use crate::runtime::Codecs;

/// Stands in for the limits on responses and on decompression. It is lower than their defaults,
/// so that a fuzzer's memory cap and time limit catch real faults only.
const LIMIT: usize = 4 << 20;

static CODECS: LazyLock<Codecs> = LazyLock::new(|| Codecs::new(Default::default()));

/// Reads `data` as the stream from a broker: frames, and the header of each.
pub fn frames(data: &[u8]) -> bool {
    let mut reader = FrameReader::new(data, Default::default(), LIMIT);
    let mut bytes_read = 0;
    while let Some(Ok(frame)) = reader.next(|_| {}).now_or_never() {
        bytes_read += size_of::<i32>() + frame.len();
        black_box(frame::correlation_id(&frame).is_ok());
        black_box(frame::response_body::<FetchRequest>(frame, 12).is_ok());
    }
    bytes_read == data.len()
}

/// Decodes a response. The first byte selects the API, the second its version, and the rest is the
/// frame after its length.
pub fn response(data: &[u8]) -> bool {
    let [api, version, frame @ ..] = data else { return false };
    let (key, oldest, newest) = SUPPORTED[usize::from(*api) % SUPPORTED.len()];
    let version = oldest + i16::from(*version) % (newest - oldest + 1);
    check_response(key, version, Bytes::copy_from_slice(frame)).is_ok()
}

/// Reads `data` as the records of a fetch, down to every key, value and header. It does so twice,
/// the second time with the checksums put right, since a fuzzer cannot guess one.
pub fn record_batches(data: &[u8]) -> bool {
    let mut rest = data;
    let mut with_checksums = Vec::with_capacity(data.len());
    while let Ok(Some(batch)) = RawBatch::split_off(&mut rest) {
        with_checksums.extend_from_slice(&batch.header.encode(batch.body()));
        with_checksums.extend_from_slice(batch.body());
    }
    read_records(with_checksums.into(), 1);
    read_records(Bytes::copy_from_slice(data), 0)
}

fn read_records(log: Bytes, mut from: i64) -> bool {
    let (mut fetched, _) = Fetched::new(log, from, vec![(2, 1)]);
    while !fetched.is_empty() {
        let decoded = fetched.decode_some(from, &CODECS, LIMIT);
        for record in
            Records::new(&decoded.decoded_batches, RecordCursor::start(&decoded.decoded_batches))
        {
            assert!(
                (from..decoded.next_offset).contains(&record.offset()),
                "a record is out of order"
            );
            from = record.offset() + 1;
            black_box((record.timestamp(), record.key(), record.value(), record.headers().last()));
        }
        if decoded.failure.is_some() {
            return false;
        }
        from = decoded.next_offset;
    }
    true
}

/// Decompresses `data`, and checks that `data` itself survives being compressed and decompressed.
pub fn codec(compression: Compression, data: &[u8]) -> bool {
    let Some(codec) = compression.codec() else { return true };
    if let Ok(compressed) = CODECS.compress(codec, None, data) {
        assert!(
            CODECS
                .decompress(codec, &compressed, data.len())
                .is_ok_and(|restored| restored == data),
            "{codec} changed the data"
        );
    }
    CODECS.decompress(codec, data, LIMIT).is_ok()
}

/// Reads `data` as another group member's subscription, which then goes through every assignment
/// strategy, and as the assignment from a group's leader.
pub fn group_bytes(data: &[u8]) -> bool {
    let bytes = Bytes::copy_from_slice(data);
    let mut has_topics = false;
    for strategy in
        [Strategy::CooperativeSticky, Strategy::Sticky, Strategy::Range, Strategy::RoundRobin]
    {
        let other = payload::decode_subscription("fuzz".into(), None, &bytes, &strategy);
        let partitions: PartitionCounts =
            other.topics.iter().take(8).map(|topic| (topic.clone(), 3)).collect();
        has_topics = !partitions.is_empty();
        let blank = payload::decode_subscription(String::new(), None, &Bytes::new(), &strategy);
        let members = vec![other.clone(), blank, other];
        black_box(
            strategy.assign(&AssignContext::new(members, partitions, Default::default())).is_ok(),
        );
    }
    payload::decode_assignment(&bytes).is_ok() || has_topics
}

/// Reads `data` as a properties file, and as the value of `sasl.jaas.config`. It opens no file.
pub fn settings(data: &[u8]) -> bool {
    let text = String::from_utf8_lossy(data);
    let as_file = Properties::parse(&text).and_then(|all| all.to_settings(Dialect::Java));
    jaas::parse(&text).is_ok() | as_file.is_ok()
}

/// Reads `data` as each of a broker's two SCRAM messages, and as a PEM file and a JKS store.
pub fn credentials(data: &[u8]) -> bool {
    let is_scram = scram::read_challenge(data, "n").is_ok()
        | scram::verify(scram::Hash::Sha256, data, b"signed").is_ok();
    cfg_select! {
        feature = "tls" => is_scram | crate::net::tls::fuzz(data),
        _ => is_scram,
    }
}

/// Keytabs, ticket caches and `krb5.conf`, and what a KDC, a name server or a broker sends in a
/// Kerberos login.
#[cfg(feature = "kerberos")]
pub fn kerberos(data: &[u8]) -> bool {
    crate::net::sasl::kerberos::fuzz(data)
}
