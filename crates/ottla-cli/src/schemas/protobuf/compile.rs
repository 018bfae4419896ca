//! From the text of a `.proto` file and its imports to descriptors. No import is read from disk.

use prost_reflect::FileDescriptor;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use crate::schemas::limits::{MAX_DEPTH, too_deep};
use crate::schemas::registry::Source;

/// The registry gives a name only to the files that are imported.
const ROOT: &str = "(schema)";

/// The registry has these built in, so a schema imports them without a reference. They are the ones
/// that Kafka Connect's converter uses, and the most common of Google's other types.
const BUILT_IN: [(&str, &str); 6] = [
    (
        "confluent/meta.proto",
        r#"package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "package google.type;
        message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type;
        message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type;
        message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "package google.type;
        message LatLng { double latitude = 1; double longitude = 2; }",
    ),
];

struct Files(Source);

pub(super) fn compile(source: Source) -> Result<FileDescriptor, String> {
    check_depth(&source.text)?;
    for (_, text) in &source.references {
        check_depth(text)?;
    }
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(Files(source));
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.open_file(ROOT).map_err(|error| error.to_string())?;
    compiler.descriptor_pool().get_file_by_name(ROOT).ok_or_else(|| "it is empty".to_owned())
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == ROOT {
            return File::from_source(name, &self.0.text);
        }
        if let Some((_, text)) = self.0.references.iter().find(|(known, _)| known == name) {
            return File::from_source(name, text);
        }
        match BUILT_IN.iter().find(|(known, _)| *known == name) {
            Some((_, text)) => File::from_source(name, &format!(r#"syntax = "proto3"; {text}"#)),
            None => Err(protox::Error::file_not_found(name)),
        }
    }
}

/// The value of an option is parsed by recursion with no limit, which could overflow the stack.
fn check_depth(text: &str) -> Result<(), String> {
    let mut depth = 0_usize;
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        rest = match rest {
            [b'/', b'/', comment @ ..] | [b'#', comment @ ..] => after(comment, b"\n"),
            [b'/', b'*', comment @ ..] => after(comment, b"*/"),
            [quote @ (b'"' | b'\''), string @ ..] => after_string(string, *quote),
            [b'{' | b'[' | b'<', ..] if depth == MAX_DEPTH => return Err(too_deep()),
            [b'{' | b'[' | b'<', rest @ ..] => {
                depth += 1;
                rest
            }
            [b'}' | b']' | b'>', rest @ ..] => {
                depth = depth.saturating_sub(1);
                rest
            }
            _ => &rest[1..],
        };
    }
    Ok(())
}

fn after<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    memchr::memmem::find(text, end).map_or(&[], |at| &text[at + end.len()..])
}

fn after_string(mut text: &[u8], quote: u8) -> &[u8] {
    loop {
        text = match text {
            [] => return text,
            [first, rest @ ..] if *first == quote => return rest,
            [b'\\', _, rest @ ..] | [_, rest @ ..] => rest,
        };
    }
}
