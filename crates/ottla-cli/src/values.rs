//! Values that the flags of several commands take.

use std::time::UNIX_EPOCH;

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

/// Reads a date and a time in UTC.
pub(crate) fn date(text: &str) -> Result<Position, &'static str> {
    let time = humantime::parse_rfc3339_weak(text)
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(Position::Timestamp(
        time.ok_or("expected a time in UTC, such as 2026-01-31T09:00:00")?.as_millis() as i64,
    ))
}

/// Shows milliseconds since the Unix epoch as a date and a time in UTC.
pub(crate) fn date_text(millis: i64) -> String {
    const YEAR_10_000: i64 = 253_402_300_800_000;
    match millis {
        0..YEAR_10_000 => humantime::format_rfc3339_seconds(
            UNIX_EPOCH + std::time::Duration::from_millis(millis as u64),
        )
        .to_string(),
        _ => millis.to_string(),
    }
}
