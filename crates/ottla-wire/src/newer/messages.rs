//! The APIs that the message types lack altogether. Only what ottla reads of them is kept.

use bytes::Buf;
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, VersionRange};

use crate::guard::Kind::{self, Array, Fixed, Optional, Struct};
use crate::guard::{self, Field, Guarded, Schema};
use crate::reader::Reader;
use crate::{WireError, varint};

/// Removes a controller's registration. Its response is that of UnregisterBroker.
#[derive(Debug, Clone)]
pub struct UnregisterControllerRequest {
    /// The controller.
    pub controller_id: i32,
}

/// Describes one group of Kafka Streams (KIP-1071), with the operations that the client may do on it.
#[derive(Debug, Clone)]
pub struct StreamsGroupDescribeRequest {
    /// The group.
    pub group_id: String,
}

/// The response to that.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the fields are Kafka's")]
pub struct StreamsGroupDescribeResponse {
    pub throttle_time_ms: i32,
    pub groups: Vec<StreamsGroup>,
}

/// A group in the response.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the fields are Kafka's")]
pub struct StreamsGroup {
    pub error_code: i16,
    pub error_message: Option<String>,
    pub group_state: String,
    /// The id of each subtopology, with the topics that it reads.
    pub source_topics: Vec<(String, Vec<String>)>,
    pub members: Vec<StreamsMember>,
    pub authorized_operations: i32,
    pub assignor_name: Option<String>,
}

/// A member of such a group.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the fields are Kafka's")]
pub struct StreamsMember {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    /// The id of a subtopology, with the partitions of its topics that the member processes.
    pub active_tasks: Vec<(String, Vec<i32>)>,
}

macro_rules! request {
    ($request:ty, up to $newest:literal, |$own:ident, $out:ident, $version:pat_param| $write:block) => {
        impl $request {
            fn to_bytes(&self, $version: i16) -> Vec<u8> {
                let $own = self;
                let mut $out = Vec::new();
                $write
                // No tagged fields.
                $out.push(0);
                $out
            }
        }

        impl Message for $request {
            const VERSIONS: VersionRange = VersionRange { min: 0, max: $newest };
            const DEPRECATED_VERSIONS: Option<VersionRange> = None;
        }

        impl HeaderVersion for $request {
            fn header_version(_: i16) -> i16 {
                2
            }
        }

        impl Encodable for $request {
            fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> anyhow::Result<()> {
                out.put_slice(&self.to_bytes(version));
                Ok(())
            }

            fn compute_size(&self, version: i16) -> anyhow::Result<usize> {
                Ok(self.to_bytes(version).len())
            }
        }
    };
}

request!(UnregisterControllerRequest, up to 0, |request, out, _| {
    out.extend(request.controller_id.to_be_bytes());
});

request!(StreamsGroupDescribeRequest, up to 1, |request, out, version| {
    varint::write(&mut out, 2);
    varint::write(&mut out, request.group_id.len() as u64 + 1);
    out.extend(request.group_id.as_bytes());
    // IncludeAuthorizedOperations, and from v1 IncludeTopologyDescription.
    out.push(1);
    out.extend((version >= 1).then_some(0));
});

macro_rules! schemas {
    ($($name:ident = [$($kind:expr $(, from $from:literal)?);*])*) => {$(
        static $name: Schema = Schema {
            size: size_of::<StreamsGroup>(),
            flexible_from: 0,
            fields: &[$(Field { from: 0 $(+ $from)?, to: i16::MAX, kind: $kind }),*],
            tagged: &[],
        };
    )*};
}

const TEXT: Kind = Kind::String;
const TEXTS: Kind = Array(&TEXT);

schemas! {
    KEY_VALUE = [TEXT; TEXT]
    TOPIC_INFO = [TEXT; Fixed(6); Array(&Struct(&KEY_VALUE))]
    SUBTOPOLOGY = [TEXT; TEXTS; TEXTS; Array(&Struct(&TOPIC_INFO)); Array(&Struct(&TOPIC_INFO))]
    TOPOLOGY = [Fixed(4); Array(&Struct(&SUBTOPOLOGY))]
    ENDPOINT = [TEXT; Fixed(2)]
    TASK_OFFSET = [TEXT; Fixed(12)]
    TASK_IDS = [TEXT; Array(&Fixed(4))]
    ASSIGNMENT = [Array(&Struct(&TASK_IDS)); Array(&Struct(&TASK_IDS)); Array(&Struct(&TASK_IDS))]
    MEMBER = [
        TEXT; Fixed(4); TEXT; TEXT; TEXT; TEXT; Fixed(4); TEXT; Optional(&ENDPOINT); Array(&Struct(&KEY_VALUE));
        Array(&Struct(&TASK_OFFSET)); Array(&Struct(&TASK_OFFSET)); Struct(&ASSIGNMENT); Struct(&ASSIGNMENT); Fixed(1)
    ]
    // The byte after the operations says that there is no description of the topology, since none is asked for.
    GROUP = [
        Fixed(2); TEXT; TEXT; TEXT; Fixed(8); Optional(&TOPOLOGY); Array(&Struct(&MEMBER)); Fixed(4);
        Fixed(2), from 1; TEXT, from 1
    ]
    RESPONSE = [Fixed(4); Array(&Struct(&GROUP))]
}

impl Guarded for StreamsGroupDescribeResponse {
    const SCHEMA: &'static Schema = &RESPONSE;
}

impl HeaderVersion for StreamsGroupDescribeResponse {
    fn header_version(_: i16) -> i16 {
        1
    }
}

impl Decodable for StreamsGroupDescribeResponse {
    fn decode<B: ByteBuf>(body: &mut B, version: i16) -> anyhow::Result<Self> {
        let body = body.copy_to_bytes(Buf::remaining(body));
        let reader = &mut Reader(&body);
        let throttle_time_ms = reader.i32()?;
        Ok(Self { throttle_time_ms, groups: list(reader, |reader| group(reader, version))? })
    }
}

fn group(reader: &mut Reader<'_>, version: i16) -> Result<StreamsGroup, WireError> {
    let error_code = reader.i16()?;
    let error_message = nullable_text(reader)?;
    let _group_id = text(reader)?;
    let group_state = text(reader)?;
    let _epochs = reader.take(8)?;
    let mut source_topics = Vec::new();
    if reader.array()? == [1] {
        let _epoch = reader.i32()?;
        source_topics = list(reader, subtopology)?;
        reader.skip_tags()?;
    }
    let members = list(reader, member)?;
    let authorized_operations = reader.i32()?;
    let mut assignor_name = None;
    if version >= 1 {
        let _no_description = reader.take(2)?;
        assignor_name = nullable_text(reader)?;
    }
    reader.skip_tags()?;
    Ok(StreamsGroup {
        error_code,
        error_message,
        group_state,
        source_topics,
        members,
        authorized_operations,
        assignor_name,
    })
}

fn subtopology(reader: &mut Reader<'_>) -> Result<(String, Vec<String>), WireError> {
    let id = text(reader)?;
    let mut sources = list(reader, text)?;
    let _repartition_sinks = list(reader, text)?;
    let _changelogs = list(reader, |reader| first_text(reader, &TOPIC_INFO))?;
    sources.extend(list(reader, |reader| first_text(reader, &TOPIC_INFO))?);
    reader.skip_tags()?;
    Ok((id, sources))
}

fn member(reader: &mut Reader<'_>) -> Result<StreamsMember, WireError> {
    // What follows the active tasks is passed over along with the whole.
    let reader = &mut structure(reader, &MEMBER)?;
    let member_id = text(reader)?;
    let _epoch = reader.i32()?;
    let instance_id = nullable_text(reader)?;
    let _rack = text(reader)?;
    let client_id = text(reader)?;
    let client_host = text(reader)?;
    let _topology_epoch = reader.i32()?;
    let _process_id = text(reader)?;
    if reader.array()? == [1] {
        structure(reader, &ENDPOINT)?;
    }
    for schema in [&KEY_VALUE, &TASK_OFFSET, &TASK_OFFSET] {
        list(reader, |reader| structure(reader, schema))?;
    }
    let active_tasks = list(reader, |reader| {
        let reader = &mut structure(reader, &TASK_IDS)?;
        Ok((text(reader)?, list(reader, Reader::i32)?))
    })?;
    Ok(StreamsMember { member_id, instance_id, client_id, client_host, active_tasks })
}

/// Takes one whole structure.
fn structure<'a>(reader: &mut Reader<'a>, schema: &Schema) -> Result<Reader<'a>, WireError> {
    let len = guard::check(schema, reader.0, 0, guard::HEAP_CAP)?;
    reader.take(len).map(Reader)
}

fn first_text(reader: &mut Reader<'_>, schema: &Schema) -> Result<String, WireError> {
    text(&mut structure(reader, schema)?)
}

fn list<'a, T>(
    reader: &mut Reader<'a>,
    item: impl Fn(&mut Reader<'a>) -> Result<T, WireError>,
) -> Result<Vec<T>, WireError> {
    (1..reader.unsigned_varint()?).map(|_| item(reader)).collect()
}

fn nullable_text(reader: &mut Reader<'_>) -> Result<Option<String>, WireError> {
    let Some(len) = reader.unsigned_varint()?.checked_sub(1) else { return Ok(None) };
    Ok(Some(String::from_utf8_lossy(reader.take(len as usize)?).into_owned()))
}

fn text(reader: &mut Reader<'_>) -> Result<String, WireError> {
    nullable_text(reader).map(Option::unwrap_or_default)
}
