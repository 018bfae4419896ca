//! From JSON to Avro's binary encoding.
//!
//! Beyond the specification's JSON, it takes a record without the fields that have defaults, and a
//! union's value without its wrapper where only one branch can be meant.

use serde_json::{Map, Value};

use super::schema::{Definition, Field, Schema, Type};
use crate::schemas::error::describe_json;
use crate::schemas::limits::{MAX_DEPTH, MAX_SIZE, too_deep, too_large};
use crate::schemas::varint;

/// Defaults within defaults can stand for any number of values that take no bytes.
const MAX_VALUES: usize = MAX_SIZE / 2;

struct Writer<'a> {
    schema: &'a Schema,
    out: &'a mut Vec<u8>,
    /// The way to the value that is being written. After a failure, it leads to the culprit.
    path: Vec<Step<'a>>,
    values: usize,
    /// In a field's default, a union's value has no wrapper.
    is_in_default: bool,
}

enum Step<'a> {
    Name(&'a str),
    Index(usize),
}

pub(in crate::schemas) fn encode(
    schema: &Schema,
    json: &str,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let value = serde_json::from_str(json).map_err(describe_json)?;
    let mut writer = Writer { schema, out, path: Vec::new(), values: 0, is_in_default: false };
    writer.value(&schema.root, &value).map_err(|why| {
        let place = String::from_iter(writer.path.iter().map(|step| match step {
            Step::Name(name) => format!("/{name}"),
            Step::Index(index) => format!("/{index}"),
        }));
        if place.is_empty() { why } else { format!("at {place}: {why}") }
    })
}

impl<'a> Writer<'a> {
    fn value(&mut self, of: &'a Type, value: &'a Value) -> Result<(), String> {
        self.values += 1;
        if self.values > MAX_VALUES || self.out.len() > MAX_SIZE {
            return Err(too_large());
        }
        let schema = self.schema;
        let mismatch = || format!("expected {}, not {}", schema.name_of(of), describe(value));
        match (of, value) {
            (Type::Null, Value::Null) => {}
            (Type::Boolean, Value::Bool(truth)) => self.out.push((*truth).into()),
            (Type::Int, _) => {
                let int = value.as_i64().filter(|long| i32::try_from(*long).is_ok());
                varint::write(self.out, int.ok_or_else(mismatch)?);
            }
            (Type::Long, _) => varint::write(self.out, value.as_i64().ok_or_else(mismatch)?),
            (Type::Float, _) => self.out.extend(float(value).ok_or_else(mismatch)?.to_le_bytes()),
            (Type::Double, _) => self.out.extend(double(value).ok_or_else(mismatch)?.to_le_bytes()),
            (Type::Bytes, Value::String(text)) => self.sized(&bytes(text)?),
            (Type::String, Value::String(text)) => self.sized(text.as_bytes()),
            (Type::Array(of), Value::Array(items)) => {
                self.begin_block(items.len());
                for (index, item) in items.iter().enumerate() {
                    self.child(Step::Index(index), of, item)?;
                }
                varint::write(self.out, 0);
            }
            (Type::Map(of), Value::Object(entries)) => {
                self.begin_block(entries.len());
                for (key, entry) in entries {
                    self.sized(key.as_bytes());
                    self.child(Step::Name(key), of, entry)?;
                }
                varint::write(self.out, 0);
            }
            (Type::Union(branches), _) => self.union(branches, value)?,
            (Type::Named(index), _) => match (&schema.named(*index).definition, value) {
                (Definition::Record(fields), Value::Object(given)) => self.record(fields, given)?,
                (Definition::Enum(symbols), Value::String(symbol)) => {
                    let index = symbols.iter().position(|known| known == symbol);
                    let unknown = || format!("{symbol:?} is not one of {}", symbols.join(", "));
                    varint::write(self.out, index.ok_or_else(unknown)? as i64);
                }
                (Definition::Fixed(size), Value::String(text)) => match bytes(text)? {
                    bytes if bytes.len() == *size => self.out.extend(bytes),
                    bytes => return Err(format!("expected {size} bytes, not {}", bytes.len())),
                },
                _ => return Err(mismatch()),
            },
            _ => return Err(mismatch()),
        }
        Ok(())
    }

    fn child(&mut self, step: Step<'a>, of: &'a Type, value: &'a Value) -> Result<(), String> {
        if self.path.len() == MAX_DEPTH {
            self.path.clear();
            return Err(too_deep());
        }
        self.path.push(step);
        self.value(of, value)?;
        self.path.pop();
        Ok(())
    }

    fn record(&mut self, fields: &'a [Field], given: &'a Map<String, Value>) -> Result<(), String> {
        // A misspelt name would otherwise be lost, and its field take the default.
        if fields.iter().filter(|field| given.contains_key(&field.name)).count() < given.len() {
            let unknown = given.keys().find(|name| fields.iter().all(|field| field.name != **name));
            return Err(format!("there is no field {:?}", unknown.map_or("", String::as_str)));
        }
        let was_in_default = self.is_in_default;
        for field in fields {
            let value = given.get(&field.name);
            self.is_in_default = was_in_default || value.is_none();
            let missing = || format!("the field {:?} is missing", field.name);
            let value = value.or(field.default.as_ref()).ok_or_else(missing)?;
            self.child(Step::Name(&field.name), &field.of, value)?;
        }
        self.is_in_default = was_in_default;
        Ok(())
    }

    fn union(&mut self, branches: &'a [Type], value: &'a Value) -> Result<(), String> {
        if let Some((index, name, inner)) = self.unwrap(branches, value) {
            varint::write(self.out, index as i64);
            return self.child(Step::Name(name), &branches[index], inner);
        }
        let mut candidates = (0..branches.len())
            .filter(|index| matches!(branches[*index], Type::Null) == value.is_null());
        match (candidates.next(), candidates.next()) {
            (Some(index), other) if other.is_none() || self.is_in_default => {
                varint::write(self.out, index as i64);
                self.value(&branches[index], value)
            }
            _ => {
                let names = Vec::from_iter(branches.iter().map(|of| self.schema.name_of(of)));
                Err(format!(r#"expected {{"TYPE":VALUE}} with one of {}"#, names.join(", ")))
            }
        }
    }

    /// Reads `{"TYPE":VALUE}`. kcat leaves the namespace out, which will do if it is not ambiguous.
    fn unwrap(&self, branches: &[Type], value: &'a Value) -> Option<(usize, &'a str, &'a Value)> {
        let wrapper =
            value.as_object().filter(|object| object.len() == 1 && !self.is_in_default)?;
        let (name, inner) = wrapper.iter().next()?;
        let index =
            branches.iter().position(|of| self.schema.name_of(of) == name).or_else(|| {
                let is_named = |of: &Type| self.schema.short_name_of(of) == name;
                let first = branches.iter().position(is_named)?;
                (branches.iter().rposition(is_named) == Some(first)).then_some(first)
            })?;
        Some((index, name, inner))
    }

    fn begin_block(&mut self, count: usize) {
        if count > 0 {
            varint::write(self.out, count as i64);
        }
    }

    fn sized(&mut self, bytes: &[u8]) {
        varint::write(self.out, bytes.len() as i64);
        self.out.extend(bytes);
    }
}

fn double(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some("NaN") => Some(f64::NAN),
        Some("Infinity") => Some(f64::INFINITY),
        Some("-Infinity") => Some(f64::NEG_INFINITY),
        _ => value.as_f64(),
    }
}

fn float(value: &Value) -> Option<f32> {
    let wide = double(value)?;
    // A cast would round a second time, and change a few floats by their last bit.
    let narrow: f32 = wide.to_string().parse().ok()?;
    (narrow.is_finite() == wide.is_finite()).then_some(narrow)
}

fn bytes(text: &str) -> Result<Vec<u8>, &'static str> {
    let bytes: Result<_, _> = text.chars().map(u8::try_from).collect();
    bytes.map_err(|_| r"bytes are written as the characters \u0000 to \u00ff")
}

fn describe(value: &Value) -> String {
    match value {
        Value::String(_) => "a string".to_owned(),
        Value::Array(_) => "an array".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        _ => value.to_string(),
    }
}
