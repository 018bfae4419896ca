//! Zigzag varints, which are Avro's integers and the indexes of a Protobuf message.

use prost_reflect::prost::encoding::{decode_varint, encode_varint};

pub(super) fn read(input: &mut &[u8]) -> Result<i64, String> {
    let zigzag = decode_varint(input).map_err(|_| "an integer is cut off or too long")?;
    Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

pub(super) fn write(out: &mut Vec<u8>, number: i64) {
    encode_varint(((number << 1) ^ (number >> 63)) as u64, out);
}
