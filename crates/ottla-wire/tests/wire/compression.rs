use std::io::{Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use ottla_wire::WireError;
use ottla_wire::compression::{Codec, Contexts};
use proptest::collection::vec;
use proptest::prelude::*;

const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn pack(codec: Codec, data: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Contexts::default().compress(codec, None, data, &mut out).unwrap();
    out
}

fn unpack(codec: Codec, data: &[u8]) -> Result<Vec<u8>, WireError> {
    let mut out = Vec::new();
    Contexts::default().decompress(codec, data, &mut out, 1 << 20).map(|()| out)
}

fn lines() -> Vec<u8> {
    (0..20_000).flat_map(|n| format!("line {}\n", n % 977).into_bytes()).collect()
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn data_survives_every_codec_on_reused_contexts(inputs in vec((vec(any::<u8>(), 0..2000), 1..60usize), 1..3)) {
        let (mut contexts, mut packed, mut unpacked) = (Contexts::default(), Vec::new(), Vec::new());
        for (piece, times) in inputs {
            let data = piece.repeat(times);
            for codec in CODECS {
                contexts.compress(codec, None, &data, &mut packed).unwrap();
                contexts.decompress(codec, &packed, &mut unpacked, data.len()).unwrap();
                prop_assert!(unpacked == data, "{codec}");
            }
        }
    }
}

#[test]
fn output_stops_at_the_limit() {
    for codec in CODECS {
        let (bomb, mut out) = (pack(codec, &vec![0; 4 << 20]), Vec::new());
        let result = Contexts::default().decompress(codec, &bomb, &mut out, 100_000);
        assert!(matches!(result, Err(WireError::TooLarge { limit: 100_000, .. })), "{codec}");
        assert!(out.capacity() < 1 << 20, "{codec}: {}", out.capacity());
    }
}

#[test]
fn a_cut_off_stream_is_an_error() {
    for codec in CODECS {
        let packed = pack(codec, &lines());
        for len in [3, packed.len() / 2, packed.len() - 1] {
            assert!(matches!(unpack(codec, &packed[..len]), Err(WireError::Codec(..))), "{codec}");
        }
    }
}

#[test]
fn streams_joined_end_to_end_are_read_whole() {
    for codec in CODECS {
        let joined = [pack(codec, b"one "), pack(codec, b"two")].concat();
        assert_eq!(unpack(codec, &joined).unwrap(), b"one two", "{codec}");
    }
}

#[test]
fn snappy_is_read_raw_and_with_little_endian_versions() {
    let raw = snap::raw::Encoder::new().compress_vec(&lines()).unwrap();
    assert!(unpack(Codec::Snappy, &raw).unwrap() == lines());
    let mut framed = pack(Codec::Snappy, &lines());
    framed[8..16].reverse();
    assert!(unpack(Codec::Snappy, &framed).unwrap() == lines());
}

#[test]
fn lz4_frames_cross_with_another_implementation() {
    let ours = pack(Codec::Lz4, &lines());
    assert_eq!(ours[4..6], [0x60, 0x40], "independent blocks of 64 KiB");
    let mut read = Vec::new();
    FrameDecoder::new(&ours[..]).read_to_end(&mut read).unwrap();
    assert!(read == lines());

    let options = FrameInfo::new()
        .block_mode(BlockMode::Linked)
        .block_size(BlockSize::Max64KB)
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(lines().len() as u64));
    let mut theirs = FrameEncoder::with_frame_info(options, Vec::new());
    theirs.write_all(&lines()).unwrap();
    assert!(unpack(Codec::Lz4, &theirs.finish().unwrap()).unwrap() == lines());
}

#[test]
fn gzip_headers_may_carry_optional_fields() {
    let builder = flate2::GzBuilder::new().filename("name").comment("comment").extra([1, 2, 3]);
    let mut theirs = builder.write(Vec::new(), flate2::Compression::fast());
    theirs.write_all(&lines()).unwrap();
    assert!(unpack(Codec::Gzip, &theirs.finish().unwrap()).unwrap() == lines());
}

/// Brokers store such a batch as it came, since Java's streams for these two stop at the frame's end.
#[test]
fn padding_after_gzip_or_lz4_data_is_ignored() {
    for codec in [Codec::Gzip, Codec::Lz4] {
        for padding in [&[0][..], &[0; 512], b"left in a reused buffer"] {
            let padded = [&pack(codec, b"one "), &pack(codec, b"two"), padding].concat();
            assert_eq!(unpack(codec, &padded).unwrap(), b"one two", "{codec}");
            assert!(unpack(codec, padding).is_err(), "{codec}: padding alone");
        }
        let cut_second = [&pack(codec, b"one "), &pack(codec, b"two")[..12]].concat();
        assert!(unpack(codec, &cut_second).is_err(), "{codec}");
    }
}
