//! Values that the flags of several commands take.

use ottla::{Compression, Position, ProducerBuilder};

#[derive(clap::ValueEnum, Clone, Copy)]
pub(crate) enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// Without a codec, the settings decide.
pub(crate) fn compressed(builder: ProducerBuilder, codec: Option<Codec>) -> ProducerBuilder {
    let Some(codec) = codec else { return builder };
    builder.compression(match codec {
        Codec::None => Compression::None,
        Codec::Gzip => Compression::Gzip,
        Codec::Snappy => Compression::Snappy,
        Codec::Lz4 => Compression::Lz4,
        Codec::Zstd => Compression::Zstd,
    })
}

/// Reads START.
pub(crate) fn start(text: &str) -> Result<Position, &'static str> {
    let number = |digits: &str| digits.parse::<i64>().ok().filter(|number| *number >= 0);
    let position = match (text, text.strip_prefix('-'), text.strip_prefix("s@")) {
        ("beginning" | "earliest", ..) => Some(Position::Earliest),
        ("end" | "latest", ..) => Some(Position::Latest),
        (_, Some(back), _) => number(back).map(|back| Position::FromEnd(back as u64)),
        (.., Some(millis)) => number(millis).map(Position::Timestamp),
        _ => number(text).map(Position::Offset),
    };
    position.ok_or("expected beginning, end, an offset, -N or s@MILLIS")
}
