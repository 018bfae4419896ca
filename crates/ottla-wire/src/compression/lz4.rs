//! The LZ4 frame format over `lz4_flex`'s block API, whose own frame types allocate for each
//! batch. The frame's optional checksums are skipped: the batch's CRC covers the same bytes.

use lz4_flex::block::{self, CompressTable};

use super::{Algorithm, Fault};
use crate::reader::Reader;

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
/// Independent blocks of 64 KiB, and the checksum of those two bytes. Kafka refuses linked blocks.
const DESCRIPTOR: [u8; 3] = [0x60, 0x40, 0x82];
const BLOCK: usize = 64 << 10;
const STORED: u32 = 1 << 31;
const MAX_EXPANSION: usize = 255;

const INDEPENDENT: u8 = 1 << 5;
const HAS_BLOCK_CHECKSUMS: u8 = 1 << 4;
const HAS_SIZE: u8 = 1 << 3;
const HAS_CHECKSUM: u8 = 1 << 2;
const HAS_DICTIONARY: u8 = 1;

#[derive(Default)]
pub(super) struct Lz4(Option<CompressTable>);

impl Algorithm for Lz4 {
    fn compress(&mut self, _: Option<i32>, input: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let table = self.0.get_or_insert_with(CompressTable::large);
        out.extend_from_slice(&MAGIC);
        out.extend_from_slice(&DESCRIPTOR);
        for data in input.chunks(BLOCK) {
            let start = out.len() + 4;
            out.resize(start + block::get_maximum_output_size(data.len()), 0);
            let len = block::compress_into_with_table(data, &mut out[start..], table)?;
            let size = if len < data.len() {
                out.truncate(start + len);
                len as u32
            } else {
                out.truncate(start);
                out.extend_from_slice(data);
                data.len() as u32 | STORED
            };
            out[start - 4..start].copy_from_slice(&size.to_le_bytes());
        }
        out.extend_from_slice(&[0; 4]);
        Ok(())
    }

    fn decompress(&mut self, input: &[u8], out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
        let mut reader = Reader(input);
        while !reader.0.is_empty() {
            frame(&mut reader, out, limit)?;
            // Java, and so the broker, reads no further than the frame's end: padding may follow.
            if !reader.0.starts_with(&MAGIC) {
                break;
            }
        }
        Ok(())
    }
}

fn frame(reader: &mut Reader<'_>, out: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    let (magic, [flags, sizing]) = (reader.array()?, reader.array()?);
    let size_code = sizing >> 4 & 7;
    if magic != MAGIC || flags >> 6 != 1 || flags & HAS_DICTIONARY != 0 || size_code < 4 {
        return Err("the data has no usable LZ4 frame header".into());
    }
    let max_block = 1 << (8 + 2 * size_code);
    let optional = |flag: u8, len: usize| if flags & flag == 0 { 0 } else { len };
    reader.take(optional(HAS_SIZE, 8) + 1)?;

    let frame_start = out.len();
    loop {
        let size = u32::from_le_bytes(reader.array()?);
        if size == 0 {
            reader.take(optional(HAS_CHECKSUM, 4))?;
            return Ok(());
        }
        let data = reader.take((size & !STORED) as usize)?;
        reader.take(optional(HAS_BLOCK_CHECKSUMS, 4))?;
        if size & STORED != 0 {
            out.extend_from_slice(data);
        } else {
            let start = out.len();
            out.resize(start + data.len().saturating_mul(MAX_EXPANSION).min(max_block), 0);
            let (earlier, space) = out.split_at_mut(start);
            let len = if flags & INDEPENDENT != 0 {
                block::decompress_into(data, space)
            } else {
                let window = &earlier[frame_start.max(start.saturating_sub(BLOCK))..];
                block::decompress_into_with_dict(data, space, window)
            };
            out.truncate(start + *len.as_ref().unwrap_or(&0));
            len?;
        }
        if out.len() > limit {
            return Err(Fault::TooLarge);
        }
    }
}
