//! The Produce request as a list of buffers, so that a vectored write sends batches uncopied.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ProduceRequest;
use uuid::Uuid;

use crate::batch::{Body, HEADER_LEN};
use crate::frame::{self, RequestHead};
use crate::{WireError, varint};

/// The first version that names topics by id (KIP-516).
pub const FIRST_WITH_TOPIC_IDS: i16 = 13;
const FIRST_FLEXIBLE: i16 = 9;

/// A Produce request.
#[derive(Debug, Clone)]
pub struct Produce<'a> {
    /// The id of the producer, if it writes in transactions.
    pub transactional_id: Option<&'a str>,
    /// 0, 1, or -1 for all in-sync replicas.
    pub acks: i16,
    /// How long the leader may wait for its followers.
    pub timeout_ms: i32,
    /// At most one for each partition, with those of one topic next to each other.
    pub batches: &'a [Outgoing<'a>],
}

/// One partition's batch.
#[derive(Debug, Clone)]
pub struct Outgoing<'a> {
    /// The topic's name.
    pub topic: &'a str,
    /// The topic's id, for versions that use it.
    pub topic_id: Uuid,
    /// The partition's index.
    pub partition: i32,
    /// The batch's encoded header.
    pub header: [u8; HEADER_LEN],
    /// Its records, compressed if the header says so.
    pub body: Body,
}

impl Produce<'_> {
    /// Encodes the whole frame.
    pub fn encode(&self, head: RequestHead<'_>) -> Result<Vec<Bytes>, WireError> {
        let flexible = head.version >= FIRST_FLEXIBLE;
        let mut glue = Glue { out: head.begin::<ProduceRequest>(), flexible };
        let mut gaps = Vec::with_capacity(self.batches.len());

        glue.string(self.transactional_id);
        glue.out.put_i16(self.acks);
        glue.out.put_i32(self.timeout_ms);
        let topics = self.batches.chunk_by(|a, b| a.topic == b.topic);
        glue.count(topics.clone().count());
        for batches in topics {
            if head.version >= FIRST_WITH_TOPIC_IDS {
                glue.out.put_slice(batches[0].topic_id.as_bytes());
            } else {
                glue.string(Some(batches[0].topic));
            }
            glue.count(batches.len());
            for batch in batches {
                glue.out.put_i32(batch.partition);
                glue.count(HEADER_LEN + batch.body.len());
                glue.out.put_slice(&batch.header);
                gaps.push(glue.out.len());
                glue.end_of_structure();
            }
            glue.end_of_structure();
        }
        glue.end_of_structure();

        let glue = frame::finish(glue.out, self.batches.iter().map(|b| b.body.len()).sum())?;
        let mut buffers = Vec::with_capacity(2 * gaps.len() + 1);
        let mut from = 0;
        for (gap, batch) in gaps.into_iter().zip(self.batches) {
            buffers.push(glue.slice(from..gap));
            buffers.extend(batch.body.pieces());
            from = gap;
        }
        buffers.push(glue.slice(from..));
        buffers.retain(|buffer| !buffer.is_empty());
        Ok(buffers)
    }
}

/// Everything in the frame but the batches' bodies.
struct Glue {
    out: Vec<u8>,
    flexible: bool,
}

impl Glue {
    fn count(&mut self, count: usize) {
        if self.flexible {
            varint::write(&mut self.out, count as u64 + 1);
        } else {
            self.out.put_i32(count as i32);
        }
    }

    fn string(&mut self, value: Option<&str>) {
        let len = value.map_or(-1, |value| value.len() as i16);
        if self.flexible {
            varint::write(&mut self.out, (len + 1) as u64);
        } else {
            self.out.put_i16(len);
        }
        self.out.put_slice(value.unwrap_or_default().as_bytes());
    }

    fn end_of_structure(&mut self) {
        if self.flexible {
            self.out.put_u8(0);
        }
    }
}
