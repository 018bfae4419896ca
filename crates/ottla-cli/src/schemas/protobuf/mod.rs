//! Protobuf, to and from its canonical JSON.
//!
//! A schema is a `.proto` file, so the data starts with the indexes of its message: their count, the
//! message's place in the file, and then its place in each enclosing message. A count of 0 stands
//! for the file's first message.

mod bounded;
mod compile;

use std::cell::Cell;

use prost_reflect::prost::Message;
use prost_reflect::{
    Cardinality, DynamicMessage, FileDescriptor, MessageDescriptor, ReflectMessage, Value,
};

use super::error::describe_json;
use super::registry::Source;
use super::varint;

/// In memory a message can take a hundred times its size on the wire.
const MAX_MESSAGE_SIZE: usize = 16 << 20;

pub(super) struct Schema {
    file: FileDescriptor,
    has_warned: Cell<bool>,
}

impl Schema {
    pub(super) fn compile(source: Source) -> Result<Self, String> {
        Ok(Self { file: compile::compile(source)?, has_warned: Cell::new(false) })
    }

    /// Gives the JSON, and the message's full name.
    pub(super) fn decode(&self, mut data: &[u8]) -> Result<(Vec<u8>, String), String> {
        if data.len() > MAX_MESSAGE_SIZE {
            return Err(format!("it is larger than {} MiB", MAX_MESSAGE_SIZE >> 20));
        }
        let descriptor = self.read_indexes(&mut data)?;
        let name = descriptor.full_name().to_owned();
        let message =
            DynamicMessage::decode(descriptor, data).map_err(|error| error.to_string())?;
        if !self.has_warned.get() && has_unknown_fields(&message) {
            self.has_warned.set(true);
            eprintln!(
                "ottla: a record of {name} has fields that its schema lacks, and JSON leaves them out; to copy it whole, leave out -r"
            );
        }
        Ok((bounded::to_json(&message)?, name))
    }

    pub(super) fn encode(
        &self,
        name: Option<&str>,
        json: &str,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let descriptor = match name {
            Some(name) => self.find(name)?,
            None => self.file.messages().next().ok_or("there is no message to write")?,
        };
        write_indexes(&descriptor, out);
        let mut input = serde_json::Deserializer::from_str(json);
        let message = DynamicMessage::deserialize(descriptor, &mut input)
            .and_then(|message| input.end().map(|()| message))
            .map_err(describe_json)?;
        check_required(&message)?;
        message.encode(out).map_err(|error| error.to_string())
    }

    fn read_indexes(&self, data: &mut &[u8]) -> Result<MessageDescriptor, String> {
        let unknown = || "its indexes name no message".to_owned();
        let count = usize::try_from(varint::read(data)?).map_err(|_| unknown())?;
        let mut next_index = || usize::try_from(varint::read(data)?).map_err(|_| unknown());
        let first = if count == 0 { 0 } else { next_index()? };
        let mut message = self.file.messages().nth(first).ok_or_else(unknown)?;
        for _ in 1..count {
            let child = message.child_messages().nth(next_index()?);
            message = child.ok_or_else(unknown)?;
        }
        Ok(message)
    }

    /// The package may be left out of `name`.
    fn find(&self, name: &str) -> Result<MessageDescriptor, String> {
        let pool = self.file.parent_pool();
        let in_this_file = |name: &str| {
            pool.get_message_by_name(name).filter(|found| found.parent_file() == self.file)
        };
        in_this_file(name)
            .or_else(|| in_this_file(&format!("{}.{name}", self.file.package_name())))
            .ok_or_else(|| {
                let known = Vec::from_iter(self.file.messages().map(|m| m.full_name().to_owned()));
                format!("there is no message {name:?} among {}", known.join(", "))
            })
    }
}

fn write_indexes(message: &MessageDescriptor, out: &mut Vec<u8>) {
    // In a descriptor's path, field numbers and indexes take turns.
    let indexes = Vec::from_iter(message.path().iter().skip(1).step_by(2).copied());
    if indexes == [0] {
        return varint::write(out, 0);
    }
    varint::write(out, indexes.len() as i64);
    for index in indexes {
        varint::write(out, index.into());
    }
}

fn has_unknown_fields(message: &DynamicMessage) -> bool {
    message.unknown_fields().next().is_some()
        || message.fields().any(|(_, value)| has_unknown_within(value))
}

fn has_unknown_within(value: &Value) -> bool {
    match value {
        Value::Message(message) => has_unknown_fields(message),
        Value::List(items) => items.iter().any(has_unknown_within),
        Value::Map(entries) => entries.values().any(has_unknown_within),
        _ => false,
    }
}

/// Other readers reject a proto2 message that lacks a required field, but prost-reflect writes it.
fn check_required(message: &DynamicMessage) -> Result<(), String> {
    for field in message.descriptor().fields() {
        if field.cardinality() == Cardinality::Required && !message.has_field(&field) {
            return Err(format!("the required field {} is missing", field.full_name()));
        }
    }
    message.fields().try_for_each(|(_, value)| check_required_within(value))
}

fn check_required_within(value: &Value) -> Result<(), String> {
    match value {
        Value::Message(message) => check_required(message),
        Value::List(items) => items.iter().try_for_each(check_required_within),
        Value::Map(entries) => entries.values().try_for_each(check_required_within),
        _ => Ok(()),
    }
}
