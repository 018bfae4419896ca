//! Reading records out of a decompressed body, without copying them.

use std::ops::Range;

use super::BatchHeader;
use crate::WireError;
use crate::varint::read_signed;

/// A byte each for its length, attributes, two deltas, key, value and count of headers.
const SMALLEST_RECORD: usize = 7;
const BAD_RECORD: WireError = WireError::Malformed("a record does not fit its stated length");

/// Where a key or value lies in the body. A negative length is null.
#[derive(Debug, Clone, Copy)]
struct Span {
    start: u32,
    len: i32,
}

impl Span {
    #[inline]
    fn range(self) -> Option<Range<usize>> {
        let start = self.start as usize;
        usize::try_from(self.len).ok().map(|len| start..start + len)
    }
}

/// Where the parts of one record lie in a body. It borrows nothing, so it can be kept beside
/// the buffer; its accessors must be given the body that it was parsed from.
#[derive(Debug, Clone, Copy)]
pub struct RecordLayout {
    /// The record's timestamp, less the batch's base.
    pub timestamp_delta: i64,
    /// The record's offset, less the batch's base.
    pub offset_delta: i32,
    key: Span,
    value: Span,
    end: u32,
}

impl RecordLayout {
    /// Parses the record that starts at `at`, up to its headers. Bodies are below 2 GiB.
    #[inline(always)]
    pub fn parse(body: &[u8], at: usize) -> Option<Self> {
        let mut rest = body.get(at..)?;
        let len = usize::try_from(read_signed(&mut rest)?).ok()?;
        let end = (body.len() - rest.len()).checked_add(len)?;
        // The first byte holds attributes, of which none is defined.
        let mut record = rest.get(1..len)?;
        let timestamp_delta = read_signed(&mut record)?;
        let offset_delta = i32::try_from(read_signed(&mut record)?).ok()?;
        let key = span(&mut record, end)?;
        let value = span(&mut record, end)?;
        Some(Self { timestamp_delta, offset_delta, key, value, end: end as u32 })
    }

    /// Checks every record of a batch, so that later walks over `body` cannot fail. Gives the
    /// offset delta of the last.
    pub fn validate(header: &BatchHeader, body: &[u8]) -> Result<i32, WireError> {
        Self::walk(header, body, |_| {})
    }

    /// The most records that a batch can have. Its count is the peer's word, and its length is not.
    pub fn most_in(header: &BatchHeader, body: &[u8]) -> usize {
        (body.len() / SMALLEST_RECORD).min(header.count as usize)
    }

    /// Checks every record of a batch as [`validate`](Self::validate) does, and adds them to `records`.
    pub fn parse_all(
        header: &BatchHeader,
        body: &[u8],
        mut records: Vec<Self>,
    ) -> Result<Vec<Self>, WireError> {
        Self::walk(header, body, |record| records.push(record))?;
        Ok(records)
    }

    #[inline(always)]
    fn walk(
        header: &BatchHeader,
        body: &[u8],
        mut visit: impl FnMut(Self),
    ) -> Result<i32, WireError> {
        let (mut at, mut previous) = (0, -1);
        for _ in 0..header.count {
            let Some(record) = Self::parse(body, at).filter(|record| record.headers_fit(body))
            else {
                return Err(BAD_RECORD);
            };
            if record.offset_delta <= previous || record.offset_delta > header.last_offset_delta {
                return Err(WireError::Malformed("a record's offset is out of order"));
            }
            (at, previous) = (record.end(), record.offset_delta);
            visit(record);
        }
        if at == body.len() {
            Ok(previous)
        } else {
            Err(WireError::Malformed("a batch holds more than its record count"))
        }
    }

    /// The records of a valid body, in order.
    pub fn all(body: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::parse(body, 0), |record| Self::parse(body, record.end()))
    }

    /// Where the next record starts.
    #[inline]
    pub fn end(&self) -> usize {
        self.end as usize
    }

    /// The key, or `None` for null.
    #[inline]
    pub fn key<'a>(&self, body: &'a [u8]) -> Option<&'a [u8]> {
        body.get(self.key.range()?)
    }

    /// The value, or `None` for a tombstone.
    #[inline]
    pub fn value<'a>(&self, body: &'a [u8]) -> Option<&'a [u8]> {
        body.get(self.value.range()?)
    }

    /// The headers, in order and with repeats.
    #[inline]
    pub fn headers<'a>(&self, body: &'a [u8]) -> Headers<'a> {
        let mut rest = body.get(self.headers_start()..self.end()).unwrap_or_default();
        let count = read_signed(&mut rest).and_then(|count| usize::try_from(count).ok());
        Headers { left: count.unwrap_or(0).min(rest.len()), rest }
    }

    #[inline]
    fn headers_start(&self) -> usize {
        self.value.start as usize + self.value.len.max(0) as usize
    }

    #[inline(always)]
    fn headers_fit(&self, body: &[u8]) -> bool {
        body[self.headers_start()..self.end()] == [0] || self.listed_headers_fit(body)
    }

    fn listed_headers_fit(&self, body: &[u8]) -> bool {
        let mut rest = &body[self.headers_start()..self.end()];
        let Some(count @ 0..) = read_signed(&mut rest) else { return false };
        (0..count).all(|_| header(&mut rest).is_some()) && rest.is_empty()
    }
}

/// The headers of one record, as names and values.
#[derive(Debug, Clone)]
pub struct Headers<'a> {
    left: usize,
    rest: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        header(&mut self.rest)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Headers<'_> {}

/// Whether the body of a control batch holds the marker that aborts a transaction. Its key is a
/// version and a type, and type 0 is the abort.
pub fn is_abort_marker(body: &[u8]) -> bool {
    let key = RecordLayout::parse(body, 0).and_then(|record| record.key(body));
    matches!(key, Some([_, _, 0, 0, ..]))
}

#[inline(always)]
fn span(record: &mut &[u8], end: usize) -> Option<Span> {
    let len = i32::try_from(read_signed(record)?).ok()?;
    let start = (end - record.len()) as u32;
    *record = record.get(len.max(0) as usize..)?;
    Some(Span { start, len })
}

#[inline]
fn header<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let mut field = || match usize::try_from(read_signed(rest)?) {
        Ok(len) => rest.split_off(..len).map(Some),
        Err(_) => Some(None),
    };
    Some((field()??, field()?))
}
