//! Messages that come from no broker, for the unit tests of an application's handlers.

use bytes::Bytes;
use ottla_wire::batch::{Attributes, BatchHeader, BatchWriter, NewRecord};

use crate::consumer::Message;
use crate::producer::Record;
use crate::types::TopicPartition;

impl Message {
    /// The message that a consumer would give for `record` at `offset`, for testing a handler. Its
    /// partition is 0 and its timestamp -1, unless the record has them. Answering it does nothing.
    ///
    /// ```
    /// use ottla::{Message, Record};
    ///
    /// let record = Record::new("orders").partition(2).key("17").value("paid").header("v", "1");
    /// let message = Message::from_record(&record, 40);
    /// assert_eq!((message.topic(), message.partition(), message.offset()), ("orders", 2, 40));
    /// assert_eq!(message.key_bytes().unwrap(), "17");
    /// assert_eq!(message.header("v"), Some(&b"1"[..]));
    /// ```
    ///
    /// # Panics
    ///
    /// If `offset` is negative or above 2⁶², as no record's is.
    pub fn from_record(record: &Record<'_>, offset: i64) -> Self {
        assert!((0..=1 << 62).contains(&offset), "no record has the offset {offset}");
        let partition = TopicPartition::new(record.topic(), record.chosen_partition().unwrap_or(0));
        Self::first_of(partition, offset, batch_of(record, offset))
            .expect("the batch has just been encoded")
    }
}

fn batch_of(record: &Record<'_>, base_offset: i64) -> Bytes {
    let timestamp = record.chosen_timestamp().unwrap_or(-1);
    let headers = record.header_list().iter().map(|header| (header.name_bytes(), header.value()));
    let new = NewRecord::new(timestamp, record.key_slice(), record.value_slice(), headers);
    let mut writer = BatchWriter::default();
    let mut body = Vec::new();
    writer.append(&mut body, &new);
    let header = BatchHeader { base_offset, ..writer.header(Attributes(0)) };
    [&header.encode(&body)[..], &body].concat().into()
}
