//! ottla's zstd against the C library: each must read what the other writes, and they must agree about
//! damaged frames.

use std::io::Write;

use ottla_wire::compression::{Codec, Contexts};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const LIMIT: usize = 8 << 20;
const CASES: u64 = 1500;

/// Noise, runs, text and repeats from near and far, of up to 2 MiB.
fn input(random: &mut SmallRng) -> Vec<u8> {
    let most = 1 << random.random_range(0..=21);
    let len = random.random_range(0..=most);
    let mut data = Vec::new();
    while data.len() < len {
        let most = 1 << random.random_range(1..15);
        let piece = random.random_range(1..=most);
        match random.random_range(0..4) {
            0 => data.extend((0..piece).map(|_| random.random::<u8>())),
            1 => data.resize(data.len() + piece, random.random()),
            2 => data.extend((0..piece).map(|_| b"eeettaoin {}:,"[random.random_range(0..14)])),
            _ => {
                let from = random.random_range(0..=data.len());
                data.extend_from_within(from..data.len().min(from + piece));
            }
        }
    }
    data.truncate(len);
    data
}

/// Java's client streams its frames and flushes in between, and librdkafka gives their size.
fn compressed_by_c(random: &mut SmallRng, data: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), random.random_range(-7..=22)).unwrap();
    encoder.include_checksum(random.random()).unwrap();
    encoder.set_pledged_src_size(random.random::<bool>().then_some(data.len() as u64)).unwrap();
    for piece in data.chunks(random.random_range(1 << 12..1 << 22)) {
        encoder.write_all(piece).unwrap();
        encoder.flush().unwrap();
    }
    encoder.finish().unwrap()
}

fn decompressed(contexts: &mut Contexts, frame: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    contexts.decompress(Codec::Zstd, frame, &mut out, LIMIT).ok().map(|()| out)
}

fn cases() -> impl Iterator<Item = (u64, SmallRng)> {
    (0..CASES).map(|seed| (seed, SmallRng::seed_from_u64(seed)))
}

#[test]
fn c_reads_what_ottla_writes_at_every_level() {
    let mut contexts = Contexts::default();
    for (seed, mut random) in cases() {
        let (data, mut frame) = (input(&mut random), Vec::new());
        contexts
            .compress(Codec::Zstd, Some(random.random_range(-8..=5)), &data, &mut frame)
            .unwrap();
        assert!(zstd::decode_all(&frame[..]).unwrap() == data, "seed {seed}");
    }
}

#[test]
fn ottla_reads_what_c_writes_at_every_level() {
    let mut contexts = Contexts::default();
    for (seed, mut random) in cases() {
        let data = input(&mut random);
        let frame = compressed_by_c(&mut random, &data);
        assert!(decompressed(&mut contexts, &frame).as_ref() == Some(&data), "seed {seed}");
        assert!(
            decompressed(&mut contexts, &frame.repeat(2)) == Some(data.repeat(2)),
            "seed {seed}, twice"
        );
    }
}

#[test]
fn a_damaged_frame_that_both_read_means_the_same_to_both() {
    let (mut contexts, mut compared) = (Contexts::default(), 0);
    for (seed, mut random) in cases() {
        let mut data = input(&mut random);
        data.truncate(20_000);
        let frame = zstd::bulk::compress(&data, random.random_range(1..10)).unwrap();
        for _ in 0..20 {
            let mut damaged = frame.clone();
            damaged[random.random_range(0..frame.len())] ^= 1 << random.random_range(0..8);
            if let (Some(own), Ok(theirs)) =
                (decompressed(&mut contexts, &damaged), zstd::decode_all(&damaged[..]))
            {
                assert!(own == theirs, "seed {seed}");
                compared += 1;
            }
        }
    }
    assert!(compared > CASES, "{compared}");
}
