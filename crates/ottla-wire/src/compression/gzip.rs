//! gzip. The member's header and trailer are handled here, because `flate2` can reset a raw
//! deflate stream for reuse but not a gzip one.

use flate2::{Compress, Compression, Crc, Decompress, FlushCompress, FlushDecompress, Status};

use super::{Algorithm, Fault};
use crate::reader::Reader;

/// Deflate, no flags, no time, unknown operating system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const HAS_CHECKSUM: u8 = 1 << 1;
const HAS_EXTRA: u8 = 1 << 2;
const HAS_NAME: u8 = 1 << 3;
const HAS_COMMENT: u8 = 1 << 4;

#[derive(Default)]
pub(super) struct Gzip {
    deflate: Option<(Compression, Compress)>,
    inflate: Option<Decompress>,
}

impl Algorithm for Gzip {
    fn compress(
        &mut self,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        // To zlib, and so to both other clients, -1 is the default.
        let level = match level {
            None | Some(-1) => Compression::default(),
            Some(level) => Compression::new(level.clamp(0, 9) as u32),
        };
        self.deflate.take_if(|(last_level, _)| *last_level != level);
        let (_, deflate) = self.deflate.get_or_insert_with(|| (level, Compress::new(level, false)));
        deflate.reset();
        out.extend_from_slice(&HEADER);
        loop {
            out.reserve(input.len() / 4 + 64);
            let rest = &input[deflate.total_in() as usize..];
            if deflate.compress_vec(rest, out, FlushCompress::Finish)? == Status::StreamEnd {
                break;
            }
        }
        out.extend_from_slice(&trailer(input));
        Ok(())
    }

    fn decompress(&mut self, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
        let inflate = self.inflate.get_or_insert_with(|| Decompress::new(false));
        let mut reader = Reader(input);
        while !reader.0.is_empty() {
            skip_header(&mut reader)?;
            inflate.reset(false);
            let start = out.len();
            loop {
                let room = limit.checked_sub(out.len()).ok_or(Fault::TooLarge)?;
                if out.len() == out.capacity() {
                    out.reserve_exact(out.len().max(4096).min(room + 1));
                }
                let before = (inflate.total_in(), out.len());
                let status = inflate.decompress_vec(reader.0, out, FlushDecompress::None)?;
                reader.take((inflate.total_in() - before.0) as usize)?;
                if status == Status::StreamEnd {
                    break;
                }
                if before == (inflate.total_in(), out.len()) {
                    return Err("the stream is cut short".into());
                }
            }
            if reader.array()? != trailer(&out[start..]) {
                return Err("the data does not match its checksum".into());
            }
            // Java, and so the broker, ignores what follows unless it is another member. A member
            // that is skipped because it is damaged shows in the batch's record count.
            if !reader.0.starts_with(&HEADER[..2]) {
                break;
            }
        }
        Ok(())
    }
}

fn trailer(data: &[u8]) -> [u8; 8] {
    let mut crc = Crc::new();
    crc.update(data);
    (u64::from(crc.sum()) | (data.len() as u64) << 32).to_le_bytes()
}

fn skip_header(reader: &mut Reader<'_>) -> Result<(), Fault> {
    let [0x1f, 0x8b, 8, flags, ..] = reader.array::<10>()? else {
        return Err("the data has no gzip header".into());
    };
    if flags & HAS_EXTRA != 0 {
        let len = u16::from_le_bytes(reader.array()?);
        reader.take(len.into())?;
    }
    for text in [HAS_NAME, HAS_COMMENT] {
        while flags & text != 0 && reader.array()? != [0] {}
    }
    if flags & HAS_CHECKSUM != 0 {
        reader.take(2)?;
    }
    Ok(())
}
