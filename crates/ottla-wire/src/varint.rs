//! Base-128 integers, plain and zigzag.

#[inline]
pub(crate) fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(crate) fn len(value: u64) -> usize {
    (70 - (value | 1).leading_zeros() as usize) / 7
}

#[inline]
pub(crate) fn write(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Values below this take at most three bytes.
pub(crate) const SHORT: u64 = 1 << 21;

/// The bytes of such a value, with the first as the lowest, and their number.
#[inline(always)]
pub(crate) fn short(value: u64) -> (u64, usize) {
    match value {
        ..0x80 => (value, 1),
        0x80..0x4000 => (value & 0x7f | (value >> 7) << 8 | 0x80, 2),
        _ => (value & 0x7f | (value >> 7 & 0x7f) << 8 | (value >> 14) << 16 | 0x8080, 3),
    }
}

#[inline(always)]
pub(crate) fn read(input: &mut &[u8]) -> Option<u64> {
    // Nearly every varint in a record takes one or two bytes.
    match **input {
        [low, ref rest @ ..] if low < 0x80 => {
            *input = rest;
            Some(u64::from(low))
        }
        [low, high, ref rest @ ..] if high < 0x80 => {
            *input = rest;
            Some(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        // An offset delta takes three in a batch of over 8,192 records.
        [low, middle, high, ref rest @ ..] if high < 0x80 => {
            *input = rest;
            Some(u64::from(low & 0x7f) | u64::from(middle & 0x7f) << 7 | u64::from(high) << 14)
        }
        _ => {
            let (value, len) = read_long(input)?;
            *input = &input[len..];
            Some(value)
        }
    }
}

fn read_long(input: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

#[inline(always)]
pub(crate) fn read_signed(input: &mut &[u8]) -> Option<i64> {
    read(input).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}
