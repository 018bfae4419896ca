//! The flags that choose the schemas to write with.

#[derive(clap::Args)]
#[command(next_help_heading = "Schemas")]
pub(crate) struct ProduceFlags {
    /// Read values as JSON, and write them as Avro, Protobuf or JSON Schema with this registry's schemas
    #[arg(short = 'r', long, value_name = "URL")]
    pub(super) schema_registry: Option<String>,
    /// SUBJECT, SUBJECT@VERSION, an id, or `none` for plain bytes. The default is the latest of TOPIC-value
    #[arg(long, value_name = "SCHEMA", value_parser = Choice::parse, requires = "schema_registry")]
    pub(super) value_schema: Option<Choice>,
    /// The same for keys. The default is the latest of TOPIC-key, or `none` if there is no such subject
    #[arg(long, value_name = "SCHEMA", value_parser = Choice::parse, requires = "schema_registry")]
    pub(super) key_schema: Option<Choice>,
    /// The Protobuf message of values. The default is the first in the schema
    #[arg(long, value_name = "NAME", requires = "schema_registry")]
    pub(super) value_message: Option<String>,
    /// The same for keys
    #[arg(long, value_name = "NAME", requires = "schema_registry")]
    pub(super) key_message: Option<String>,
}

#[derive(Clone)]
pub(super) enum Choice {
    Plain,
    Id(u32),
    /// Without a version it is the latest.
    Subject(String, Option<u32>),
}

impl Choice {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text == "none" {
            return Ok(Self::Plain);
        }
        if let Ok(id) = text.parse() {
            return Ok(Self::Id(id));
        }
        let (subject, version) = text.rsplit_once('@').unwrap_or((text, "latest"));
        if subject.is_empty() {
            return Err("expected SUBJECT, SUBJECT@VERSION, an id or `none`");
        }
        let version = match version {
            "latest" => None,
            number => Some(number.parse().map_err(|_| "after @ comes a number or `latest`")?),
        };
        Ok(Self::Subject(subject.to_owned(), version))
    }
}
