//! The two things that are read from a Schema Registry: a subject's id, and an id's schema with all
//! that it refers to. Nothing is ever written to it.

mod endpoint;
mod http;
mod tls;

use ottla::Properties;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::error::Error;

const MAX_REFERENCE_DEPTH: usize = 32;
const MAX_REFERENCES: usize = 500;
/// Of a schema's text and that of its references together.
const MAX_SOURCE_SIZE: usize = 16 << 20;
/// All but the characters that RFC 3986 calls unreserved. A subject often has a slash.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Registry(http::Client);

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum SchemaType {
    /// The registry leaves the type out for Avro.
    #[default]
    Avro,
    Protobuf,
    Json,
}

#[derive(Clone)]
pub(super) struct Source {
    pub(super) schema_type: SchemaType,
    pub(super) text: String,
    /// The name and text of each direct or indirect reference, after those that it refers to itself.
    pub(super) references: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaResponse {
    schema: String,
    schema_type: Option<SchemaType>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    /// -1 is the latest.
    version: i32,
}

#[derive(Deserialize)]
struct IdResponse {
    id: u32,
}

impl Registry {
    pub(super) fn new(urls: &str, properties: &Properties) -> Result<Self, String> {
        http::Client::new(urls, properties).map(Self)
    }

    pub(super) fn id_of(&mut self, subject: &str, version: Option<u32>) -> Result<u32, Error> {
        let (path, what) = locate(subject, version);
        self.0.get(&path, &what).map(|IdResponse { id }| id)
    }

    pub(super) fn source(&mut self, id: u32) -> Result<Source, Error> {
        let root: SchemaResponse =
            self.0.get(&format!("/schemas/ids/{id}"), &format!("schema {id}"))?;
        let mut source = Source {
            schema_type: root.schema_type.unwrap_or_default(),
            text: root.schema,
            references: Vec::new(),
        };
        match self.add_references(&mut source, root.references.unwrap_or_default(), 1) {
            Ok(()) => Ok(source),
            // The id itself is known, so a reference that is missing does not make it `NotFound`.
            Err(Error::NotFound(why) | Error::Invalid(why)) => {
                Err(Error::Invalid(format!("schema {id} is unusable: {why}")))
            }
            Err(error) => Err(error),
        }
    }

    fn add_references(
        &mut self,
        source: &mut Source,
        references: Vec<Reference>,
        depth: usize,
    ) -> Result<(), Error> {
        for reference in references {
            if source.references.iter().any(|(name, _)| *name == reference.name) {
                continue;
            }
            if depth > MAX_REFERENCE_DEPTH {
                return Err(Error::Invalid(format!(
                    "its references form a cycle, or go more than {MAX_REFERENCE_DEPTH} deep"
                )));
            }
            let (path, what) = locate(&reference.subject, reference.version.try_into().ok());
            let response: SchemaResponse = self.0.get(&path, &what)?;
            self.add_references(source, response.references.unwrap_or_default(), depth + 1)?;
            source.references.push((reference.name, response.schema));
            if source.references.len() > MAX_REFERENCES || source.size() > MAX_SOURCE_SIZE {
                return Err(Error::Invalid(format!(
                    "it has more than {MAX_REFERENCES} references, or {} MiB of them",
                    MAX_SOURCE_SIZE >> 20
                )));
            }
        }
        Ok(())
    }
}

impl Source {
    pub(super) fn size(&self) -> usize {
        let references = self.references.iter().map(|(name, text)| name.len() + text.len());
        self.text.len() + references.sum::<usize>()
    }
}

/// The path of a subject's version, and what an error calls it.
fn locate(subject: &str, version: Option<u32>) -> (String, String) {
    let path = format!("/subjects/{}/versions", utf8_percent_encode(subject, RESERVED));
    match version {
        Some(version) => {
            (format!("{path}/{version}"), format!("version {version} of subject {subject:?}"))
        }
        None => (format!("{path}/latest"), format!("subject {subject:?}")),
    }
}
