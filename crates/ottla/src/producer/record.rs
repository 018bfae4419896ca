//! A record to send.

use std::borrow::Cow;

use crate::fetch::RecordRef;
use crate::types::{Header, Payload};

/// A record to send. Its parts may be borrowed: they are copied once, straight into a batch.
///
/// A value of 4 KiB or more that is given as [`Bytes`](crate::Bytes) is not copied at all, unless the
/// producer compresses or has a delivery callback. It is kept until the record is settled, and its
/// length counts against the buffer. If it is a slice of something larger, that is kept alive too.
///
/// Without a key its key is null, and without a value it is a tombstone.
///
/// ```
/// # use ottla::Record;
/// let record = Record::new("orders").key("17").value(b"paid").header("source", "web");
/// let tombstone = Record::new("orders").key("17");
/// ```
#[derive(Debug, Clone)]
#[must_use]
#[doc(alias = "ProducerRecord", alias = "FutureRecord", alias = "BaseRecord")]
pub struct Record<'a> {
    pub(crate) topic: Cow<'a, str>,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<Payload<'a>>,
    pub(crate) value: Option<Payload<'a>>,
    pub(crate) tag: u64,
    /// Only one of these two is ever filled. A `Cow` would make the lifetime invariant.
    borrowed_headers: &'a [Header<'a>],
    owned_headers: Vec<Header<'a>>,
}

impl<'a> Record<'a> {
    /// An empty record for `topic`.
    #[inline]
    pub fn new(topic: impl Into<Cow<'a, str>>) -> Self {
        Self {
            topic: topic.into(),
            partition: None,
            timestamp: None,
            key: None,
            value: None,
            tag: 0,
            borrowed_headers: &[],
            owned_headers: Vec::new(),
        }
    }

    /// A record for `topic` with the key, value and headers of one that was read, nulls included.
    /// It gets a partition and a timestamp of its own.
    pub fn from_received(topic: impl Into<Cow<'a, str>>, received: RecordRef<'a>) -> Self {
        Self {
            key: received.key().map(Payload::from),
            value: received.value().map(Payload::from),
            owned_headers: received.headers().map(Header::from).collect(),
            ..Self::new(topic)
        }
    }

    /// Sets the key. Records with equal keys go to the same partition, in order.
    #[inline]
    pub fn key(mut self, key: impl Into<Payload<'a>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets the value.
    #[inline]
    pub fn value(mut self, value: impl Into<Payload<'a>>) -> Self {
        self.value = Some(value.into());
        self
    }

    /// Chooses the partition, whatever the key.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. The default is the time of the
    /// send. It may be negative, for a time before 1970, though -1 means none to Kafka and Java's
    /// producer refuses such times.
    #[inline]
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Sets the key, or with `None` makes it null.
    #[inline]
    pub fn optional_key(mut self, key: Option<impl Into<Payload<'a>>>) -> Self {
        self.key = key.map(Into::into);
        self
    }

    /// Sets the value, or with `None` makes the record a tombstone.
    #[inline]
    pub fn optional_value(mut self, value: Option<impl Into<Payload<'a>>>) -> Self {
        self.value = value.map(Into::into);
        self
    }

    /// Chooses the partition, or with `None` leaves that to the producer.
    #[inline]
    pub fn optional_partition(mut self, partition: Option<i32>) -> Self {
        self.partition = partition;
        self
    }

    /// Sets the timestamp, or with `None` leaves it to be the time of the send.
    #[inline]
    pub fn optional_timestamp(mut self, millis: Option<i64>) -> Self {
        self.timestamp = millis;
        self
    }

    /// Gives it a number by which a [delivery callback](crate::ProducerBuilder::on_delivery) can
    /// recognise it. That is not sent to Kafka. The default is 0.
    #[inline]
    #[doc(alias = "opaque", alias = "delivery_opaque")]
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = tag;
        self
    }

    /// Adds a header after those that it has.
    pub fn header(mut self, name: impl Into<Payload<'a>>, value: impl Into<Payload<'a>>) -> Self {
        self.headers_mut().push(Header::new(name, value));
        self
    }

    /// Replaces the headers with borrowed ones, which allocates nothing.
    #[inline]
    pub fn headers(mut self, headers: &'a [Header<'a>]) -> Self {
        self.owned_headers.clear();
        self.borrowed_headers = headers;
        self
    }

    /// The headers, to edit in place.
    pub fn headers_mut(&mut self) -> &mut Vec<Header<'a>> {
        self.owned_headers.extend_from_slice(std::mem::take(&mut self.borrowed_headers));
        &mut self.owned_headers
    }

    /// Its topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Its key, or `None` for null.
    pub fn key_slice(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// Its value, or `None` for a tombstone.
    pub fn value_slice(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// Its partition, if it has been given one.
    pub fn chosen_partition(&self) -> Option<i32> {
        self.partition
    }

    /// Its timestamp, if it has been given one.
    pub fn chosen_timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// Its headers, in order.
    #[inline]
    pub fn header_list(&self) -> &[Header<'a>] {
        if self.owned_headers.is_empty() { self.borrowed_headers } else { &self.owned_headers }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_optional_part_is_set_or_cleared() {
        let record = Record::new("t").optional_key(Some("k")).optional_value(Some("v"));
        let record = record.optional_partition(Some(1)).optional_timestamp(Some(2));
        assert_eq!((record.key_slice(), record.value_slice()), (Some(&b"k"[..]), Some(&b"v"[..])));
        assert_eq!((record.chosen_partition(), record.chosen_timestamp()), (Some(1), Some(2)));

        let record = record.optional_key(None::<&str>).optional_value(None::<&str>);
        let record = record.optional_partition(None).optional_timestamp(None);
        assert_eq!((record.key_slice(), record.value_slice()), (None, None));
        assert_eq!((record.chosen_partition(), record.chosen_timestamp()), (None, None));
    }
}
