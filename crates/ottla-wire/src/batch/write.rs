//! Appending records to a batch's body.

use super::{Attributes, BatchHeader};
use crate::varint::{self, zigzag};

/// A record to append, measured in advance so that little is left to do under a lock.
#[derive(Debug, Clone)]
pub struct NewRecord<'a, H> {
    front: Front<'a>,
    headers: H,
}

/// All of a record but its headers. The code for it is not generic, so it is compiled once, here.
#[derive(Debug, Clone)]
struct Front<'a> {
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    /// The encoded length of everything that does not depend on its place in a batch.
    fixed_len: usize,
}

impl<'a, H> NewRecord<'a, H>
where
    H: ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
{
    /// Measures a record.
    #[inline]
    pub fn new(timestamp: i64, key: Option<&'a [u8]>, value: Option<&'a [u8]>, headers: H) -> Self {
        let header_lens =
            headers.clone().map(|(name, value)| field_len(Some(name)) + field_len(value));
        let headers_len = signed_len(headers.len() as i64) + header_lens.sum::<usize>();
        let fixed_len = 1 + field_len(key) + field_len(value) + headers_len;
        Self { front: Front { timestamp, key, value, fixed_len }, headers }
    }

    /// The most that the record can take in any batch.
    #[inline]
    pub fn max_len(&self) -> usize {
        // The length, the timestamp delta and the offset delta, each at its longest.
        self.front.fixed_len + 5 + 10 + 5
    }
}

/// Keeps count of the records in a body. The caller owns the buffer, and with it the memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct BatchWriter {
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchWriter {
    /// How many records have been appended.
    #[inline]
    pub fn count(&self) -> u32 {
        self.count as u32
    }

    /// Appends `record` to `body`, which holds this writer's earlier records.
    #[inline(always)]
    pub fn append<'a, H>(&mut self, body: &mut Vec<u8>, record: &NewRecord<'a, H>)
    where
        H: ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    {
        self.append_at(body, self.count, record);
    }

    /// The same, but leaves the bytes of the value out, and gives the place where they belong.
    pub fn append_without_value<'a, H>(
        &mut self,
        body: &mut Vec<u8>,
        record: &NewRecord<'a, H>,
    ) -> usize
    where
        H: ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    {
        self.write_front(body, self.count, &record.front, &[]);
        let at = body.len();
        write_headers(body, record.headers.clone());
        at
    }

    /// Like [`append`](Self::append), so far past the batch's first offset.
    #[inline(always)]
    pub(super) fn append_at<'a, H>(
        &mut self,
        body: &mut Vec<u8>,
        offset_delta: i32,
        record: &NewRecord<'a, H>,
    ) where
        H: ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
    {
        self.write_front(body, offset_delta, &record.front, record.front.value.unwrap_or_default());
        write_headers(body, record.headers.clone());
    }

    /// `value` is as much of the value as is to be copied.
    fn write_front(
        &mut self,
        body: &mut Vec<u8>,
        offset_delta: i32,
        record: &Front<'_>,
        value: &[u8],
    ) {
        if self.count == 0 {
            self.base_timestamp = record.timestamp;
            self.max_timestamp = record.timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(record.timestamp);
        let timestamp_delta = record.timestamp.wrapping_sub(self.base_timestamp);
        let len = record.fixed_len + signed_len(timestamp_delta) + signed_len(offset_delta.into());

        write_prefix(
            body,
            [len as i64, timestamp_delta, offset_delta.into(), stated_len(record.key)],
        );
        write_bytes(body, record.key.unwrap_or_default());
        write_signed(body, stated_len(record.value));
        write_bytes(body, value);
        self.count += 1;
    }

    /// The header for the records so far, from a producer without an id.
    pub fn header(&self, attributes: Attributes) -> BatchHeader {
        BatchHeader {
            base_offset: 0,
            leader_epoch: -1,
            attributes,
            last_offset_delta: (self.count - 1).max(0),
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: self.count,
        }
    }
}

#[inline]
fn signed_len(value: i64) -> usize {
    varint::len(zigzag(value))
}

#[inline]
fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| signed_len(bytes.len() as i64) + bytes.len())
}

#[inline]
fn write_signed(out: &mut Vec<u8>, value: i64) {
    varint::write(out, zigzag(value));
}

/// A record's length, its attributes, its two deltas and its key's length. They nearly always fit in
/// one word, and to append that is several times quicker than to push each byte.
#[inline(always)]
fn write_prefix(out: &mut Vec<u8>, numbers: [i64; 4]) {
    let [len, timestamp_delta, offset_delta, key_len] = numbers.map(zigzag);
    let fields = [len, 0, timestamp_delta, offset_delta, key_len];
    if len | timestamp_delta | offset_delta | key_len >= varint::SHORT {
        return fields.into_iter().for_each(|field| varint::write(out, field));
    }
    let (mut word, mut used) = (0u128, 0);
    for field in fields.into_iter().rev() {
        let (bytes, len) = varint::short(field);
        word = word << (8 * len) | u128::from(bytes);
        used += len;
    }
    let start = out.len();
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(start + used);
}

#[inline(always)]
fn write_headers<'a>(
    out: &mut Vec<u8>,
    headers: impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) {
    write_signed(out, headers.len() as i64);
    for (name, value) in headers {
        for field in [Some(name), value] {
            write_signed(out, stated_len(field));
            write_bytes(out, field.unwrap_or_default());
        }
    }
}

#[inline]
fn stated_len(field: Option<&[u8]>) -> i64 {
    field.map_or(-1, |bytes| bytes.len() as i64)
}

#[inline(always)]
fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    if cfg!(target_env = "musl") {
        copy_inline(out, bytes);
    } else {
        out.extend_from_slice(bytes);
    }
}

/// musl's `memcpy` takes longer to start than a short field takes to copy.
#[inline]
fn copy_inline(out: &mut Vec<u8>, bytes: &[u8]) {
    match bytes.len() {
        0..8 => bytes.iter().for_each(|byte| out.push(*byte)),
        8..32 => copy_in_chunks::<8>(out, bytes),
        32..512 => copy_in_chunks::<32>(out, bytes),
        _ => out.extend_from_slice(bytes),
    }
}

/// There must be at least `N` bytes. The last chunk overlaps the one before it.
#[inline]
fn copy_in_chunks<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
    let last_at = bytes.len() - N;
    let start = out.len();
    // The compiler would merge a last copy outside the loop with those of other sizes, into a `memcpy`.
    for chunk in 0..bytes.len().div_ceil(N) {
        let at = (chunk * N).min(last_at);
        out.truncate(start + at);
        out.extend_from_slice(&bytes[at..][..N]);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_field_of_any_length_is_copied_whole() {
        let bytes: Vec<u8> = (0..=250).cycle().take(600).collect();
        for len in 0..bytes.len() {
            let mut out = vec![255];
            super::copy_inline(&mut out, &bytes[..len]);
            assert_eq!(out, [&[255], &bytes[..len]].concat());
        }
    }
}
