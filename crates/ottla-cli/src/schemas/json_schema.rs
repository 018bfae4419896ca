//! JSON Schema. The data is the JSON itself, so reading needs no schema, and writing validates.

use std::cell::OnceCell;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use boon::{Compiler, Draft, SchemaIndex, Schemas, UrlLoader, ValidationError};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::error::describe_json;
use super::registry::Source;

/// The base of relative references, unless the schema has an `$id`.
const ROOT: &str = "registry:///.root";
const SILENT_ROOT: &str = "registry:///.silent";
/// A schema whose alternatives refer to each other can take exponential time.
const DEADLINE: Duration = Duration::from_secs(10);
/// To explain a failure, boon keeps the error of every alternative, so memory grows with this time.
const EXPLANATION_DEADLINE: Duration = Duration::from_millis(500);
/// Validation recurses once for each `$ref` that it follows.
const STACK_SIZE: usize = 256 << 20;
const MAX_SUBSCHEMAS: usize = 20_000;

pub(super) struct Schema {
    source: Source,
    validator: OnceCell<Result<Validator, String>>,
}

/// A thread that validates, since only from outside can it be given a deadline.
struct Validator(Sender<(Value, Sender<Verdict>)>);

type Verdict = Result<(), String>;

struct Compiled {
    schemas: Schemas,
    root: SchemaIndex,
    /// The root inside two `not`s, where boon gives the same verdict but keeps no errors.
    silent_root: SchemaIndex,
}

/// Finds a `$ref` among the registry's references, and never in a file or on the network.
struct References(Vec<(String, String)>);

/// The text stays as it was written, but on one line.
pub(super) fn decode(data: &[u8]) -> Result<Vec<u8>, String> {
    let json: &RawValue = serde_json::from_slice(data).map_err(describe_json)?;
    // In valid JSON these can only be between tokens.
    Ok(json.get().replace(['\n', '\r', '\t'], " ").into_bytes())
}

impl Schema {
    pub(super) fn new(source: Source) -> Self {
        Self { source, validator: OnceCell::new() }
    }

    pub(super) fn encode(&self, json: &str, out: &mut Vec<u8>) -> Result<(), String> {
        let value = serde_json::from_str(json).map_err(describe_json)?;
        let validator = self.validator.get_or_init(|| Validator::start(self.source.clone()));
        validator.as_ref()?.validate(value)?;
        out.extend(json.as_bytes());
        Ok(())
    }
}

impl Validator {
    fn start(source: Source) -> Result<Self, String> {
        let (requests, inbox) = mpsc::channel::<(Value, Sender<Verdict>)>();
        let serve = move || {
            let compiled = compile(source);
            for (value, reply) in inbox {
                match &compiled {
                    Ok(compiled) => compiled.judge(&value, &reply),
                    Err(why) => _ = reply.send(Err(format!("the schema is unusable: {why}"))),
                }
            }
        };
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE).spawn(serve);
        thread.map_err(|error| format!("cannot start a thread to validate it: {error}"))?;
        Ok(Self(requests))
    }

    fn validate(&self, value: Value) -> Verdict {
        let (reply, verdicts) = mpsc::channel();
        let _ = self.0.send((value, reply));
        match verdicts.recv_timeout(DEADLINE) {
            Ok(Ok(())) => Ok(()),
            Ok(failure) => verdicts.recv_timeout(EXPLANATION_DEADLINE).unwrap_or(failure),
            Err(_) => Err(format!("validation did not finish within {DEADLINE:?}")),
        }
    }
}

impl Compiled {
    /// A failure is sent twice: at once, and then with its explanation.
    fn judge(&self, value: &Value, reply: &Sender<Verdict>) {
        if self.schemas.validate(value, self.silent_root).is_ok() {
            let _ = reply.send(Ok(()));
            return;
        }
        let _ = reply.send(Err("it is not valid".to_owned()));
        if let Err(error) = self.schemas.validate(value, self.root) {
            let _ = reply.send(Err(describe(&error)));
        }
    }
}

fn compile(source: Source) -> Result<Compiled, String> {
    let root = serde_json::from_str(&source.text).map_err(|error| error.to_string())?;
    let mut compiler = Compiler::new();
    // Confluent's default, for a schema without `$schema`.
    compiler.set_default_draft(Draft::V7);
    compiler.use_loader(Box::new(References(source.references)));
    let mut schemas = Schemas::new();
    let mut add = |url, schema| {
        compiler.add_resource(url, schema).map_err(|error| format!("{error:#}"))?;
        compiler.compile(url, &mut schemas).map_err(|error| format!("{error:#}"))
    };
    let root = add(ROOT, root)?;
    let silent_root = add(SILENT_ROOT, json!({ "not": { "not": { "$ref": ROOT } } }))?;
    if schemas.size() > MAX_SUBSCHEMAS {
        return Err(format!("it has more than {MAX_SUBSCHEMAS} subschemas"));
    }
    Ok(Compiled { schemas, root, silent_root })
}

/// The first of the innermost causes, which says the most.
fn describe(mut error: &ValidationError<'_, '_>) -> String {
    while let Some(cause) = error.causes.first() {
        error = cause;
    }
    match error.instance_location.to_string() {
        place if place.is_empty() => error.kind.to_string(),
        place => format!("at {place}: {}", error.kind),
    }
}

impl UrlLoader for References {
    fn load(&self, url: &str) -> Result<Value, Box<dyn std::error::Error>> {
        // A reference is named as its `$ref` is written, but `url` has been made absolute.
        let is_meant = |name: &str| {
            let relative = name.trim_start_matches("./").trim_start_matches("../");
            url == name || url.ends_with(&format!("/{}", relative.trim_start_matches('/')))
        };
        let candidates = self.0.iter().filter(|(name, _)| is_meant(name));
        let (_, text) = candidates
            .max_by_key(|(name, _)| name.len())
            .ok_or("it is not among the schema's references in the registry")?;
        Ok(serde_json::from_str(text)?)
    }
}
