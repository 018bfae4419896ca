//! An Avro schema, with only what the encodings need. A logical type is the type beneath it.

use std::collections::HashMap;

use serde_json::Value;

use crate::schemas::registry::Source;

pub(in crate::schemas) struct Schema {
    pub(super) root: Type,
    named: Vec<Named>,
}

pub(super) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// An index for [`Schema::named`], since a record may contain itself.
    Named(usize),
}

pub(super) struct Named {
    pub(super) full_name: String,
    pub(super) definition: Definition,
}

pub(super) enum Definition {
    Record(Vec<Field>),
    Enum(Vec<String>),
    Fixed(usize),
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) of: Type,
    pub(super) default: Option<Value>,
}

/// Each use of a namespace copies it, so a long one would multiply a schema's size.
const MAX_NAME_LENGTH: usize = 1000;

#[derive(Default)]
struct Parser {
    named: Vec<Named>,
    indexes: HashMap<String, usize>,
}

impl Schema {
    pub(in crate::schemas) fn parse(source: &Source) -> Result<Self, String> {
        let mut parser = Parser::default();
        for (name, text) in &source.references {
            parser.parse_text(text).map_err(|why| format!("in its reference {name:?}, {why}"))?;
        }
        let root = parser.parse_text(&source.text)?;
        Ok(Self { root, named: parser.named })
    }

    pub(super) fn named(&self, index: usize) -> &Named {
        &self.named[index]
    }

    /// What a type is called as the branch of a union.
    pub(super) fn name_of(&self, of: &Type) -> &str {
        match of {
            Type::Null => "null",
            Type::Boolean => "boolean",
            Type::Int => "int",
            Type::Long => "long",
            Type::Float => "float",
            Type::Double => "double",
            Type::Bytes => "bytes",
            Type::String => "string",
            Type::Array(_) => "array",
            Type::Map(_) => "map",
            Type::Union(_) => "union",
            Type::Named(index) => &self.named[*index].full_name,
        }
    }

    /// The same without its namespace.
    pub(super) fn short_name_of(&self, of: &Type) -> &str {
        self.name_of(of).rsplit('.').next().unwrap_or_default()
    }
}

impl Parser {
    fn parse_text(&mut self, text: &str) -> Result<Type, String> {
        // serde_json limits the depth, and so the recursion below.
        let json =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        self.parse(&json, "")
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> Result<Type, String> {
        match json {
            Value::String(name) => self.look_up(name, namespace),
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.parse(branch, namespace));
                branches.collect::<Result<_, _>>().map(Type::Union)
            }
            Value::Object(_) => match json["type"].as_str() {
                Some("array") => Ok(Type::Array(self.parse(&json["items"], namespace)?.into())),
                Some("map") => Ok(Type::Map(self.parse(&json["values"], namespace)?.into())),
                Some("record" | "error" | "enum" | "fixed") => self.define(json, namespace),
                _ => self.parse(&json["type"], namespace),
            },
            _ => Err("a type is missing".to_owned()),
        }
    }

    fn look_up(&self, name: &str, namespace: &str) -> Result<Type, String> {
        Ok(match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int,
            "long" => Type::Long,
            "float" => Type::Float,
            "double" => Type::Double,
            "bytes" => Type::Bytes,
            "string" => Type::String,
            _ => {
                let index = self.indexes.get(&qualify(name, namespace)).or(self.indexes.get(name));
                Type::Named(*index.ok_or_else(|| format!("the type {name:?} is not defined"))?)
            }
        })
    }

    fn define(&mut self, json: &Value, namespace: &str) -> Result<Type, String> {
        let full_name = qualify(name(json)?, json["namespace"].as_str().unwrap_or(namespace));
        if full_name.len() > MAX_NAME_LENGTH {
            return Err(format!("a name is longer than {MAX_NAME_LENGTH} bytes"));
        }
        let namespace = full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let lacks = |attribute: &str| format!("{full_name} has no valid {attribute:?}");

        // The name is known before the fields are read, since they may use it.
        let index = self.named.len();
        let definition = Definition::Record(Vec::new());
        self.named.push(Named { full_name: full_name.clone(), definition });
        self.indexes.insert(full_name.clone(), index);

        self.named[index].definition = match json["type"].as_str() {
            Some("enum") => Definition::Enum(
                serde_json::from_value(json["symbols"].clone()).map_err(|_| lacks("symbols"))?,
            ),
            Some("fixed") => Definition::Fixed(
                serde_json::from_value(json["size"].clone()).map_err(|_| lacks("size"))?,
            ),
            _ => {
                let mut fields = Vec::new();
                for field in json["fields"].as_array().ok_or_else(|| lacks("fields"))? {
                    fields.push(Field {
                        name: name(field)?.to_owned(),
                        of: self.parse(&field["type"], namespace)?,
                        default: field.get("default").cloned(),
                    });
                }
                Definition::Record(fields)
            }
        };
        Ok(Type::Named(index))
    }
}

fn name(json: &Value) -> Result<&str, &'static str> {
    json["name"].as_str().ok_or("a type or a field has no name")
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}
