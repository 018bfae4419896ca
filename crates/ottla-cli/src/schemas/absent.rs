//! What stands for the catalog in a build without the feature `schemas`.

use ottla::Properties;

use super::decoded::{Decoded, Dialect};
use super::error::Error;
use crate::failure::Failure;

pub(super) enum Catalog {}

impl Catalog {
    pub(super) fn open(_url: &str, _properties: &Properties) -> Result<Self, Failure> {
        Err(Failure::Usage(
            "this build has no Schema Registry client, which -r needs: build ottla-cli with its \
             default features, or add `--features schemas`"
                .to_owned(),
        ))
    }

    pub(super) fn id_of(&mut self, _subject: &str, _version: Option<u32>) -> Result<u32, Error> {
        match *self {}
    }

    pub(super) fn decode(&mut self, _framed: &[u8], _: Dialect) -> Result<Decoded, Error> {
        match *self {}
    }

    pub(super) fn encode(&mut self, _: u32, _: Option<&str>, _: &str) -> Result<Vec<u8>, Error> {
        match *self {}
    }
}
