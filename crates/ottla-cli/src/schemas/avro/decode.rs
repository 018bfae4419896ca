//! From Avro's binary encoding to JSON.
//!
//! No count in the data reserves memory. Every item adds to the JSON, whose size is bounded, so that
//! bounds the time too.

use serde::Serialize;

use super::jansson;
use super::schema::{Definition, Schema, Type};
use crate::schemas::decoded::Dialect;
use crate::schemas::limits::{MAX_DEPTH, MAX_SIZE, too_deep, too_large};
use crate::schemas::varint;

struct Reader<'a> {
    schema: &'a Schema,
    dialect: Dialect,
    input: &'a [u8],
    out: Vec<u8>,
    depth: usize,
}

pub(in crate::schemas) fn decode(
    schema: &Schema,
    input: &[u8],
    dialect: Dialect,
) -> Result<Vec<u8>, String> {
    let mut reader = Reader { schema, dialect, input, out: Vec::new(), depth: 0 };
    reader.value(&schema.root)?;
    // Bytes that are left over suggest the wrong schema, but kcat does not look.
    match reader.input.len() {
        left @ 1.. if dialect == Dialect::Ottla => Err(format!("{left} bytes are left over")),
        _ => Ok(reader.out),
    }
}

impl<'a> Reader<'a> {
    fn value(&mut self, of: &Type) -> Result<(), String> {
        match of {
            Type::Null => self.write(()),
            Type::Boolean => match self.take_array()? {
                [byte @ (0 | 1)] => self.write(byte == 1),
                [byte] => Err(format!("{byte} is not a boolean")),
            },
            Type::Int => {
                let long = varint::read(&mut self.input)?;
                self.write(i32::try_from(long).map_err(|_| format!("{long} is not an int"))?)
            }
            Type::Long => varint::read(&mut self.input).and_then(|long| self.write(long)),
            Type::Float => self.take_array().and_then(|b| self.write_real(f32::from_le_bytes(b))),
            Type::Double => self.take_array().and_then(|b| self.write_real(f64::from_le_bytes(b))),
            Type::Bytes => self.take_sized().and_then(|bytes| self.write_bytes(bytes)),
            Type::String => self.take_string().and_then(|text| self.write_string(text)),
            Type::Array(items) => self.nested(*b"[]", |this| this.blocks(|this| this.value(items))),
            Type::Map(values) => self.nested(*b"{}", |this| {
                this.blocks(|this| this.take_string().and_then(|key| this.member(key, values)))
            }),
            Type::Union(branches) => self.union(branches),
            Type::Named(index) => self.named(&self.schema.named(*index).definition),
        }
    }

    fn named(&mut self, definition: &Definition) -> Result<(), String> {
        match definition {
            Definition::Record(fields) => self.nested(*b"{}", |this| {
                for field in fields {
                    this.separate();
                    this.member(&field.name, &field.of)?;
                }
                Ok(())
            }),
            Definition::Enum(symbols) => {
                let symbol = self.choose(symbols, "an enum has no symbol")?;
                self.write_string(symbol)
            }
            Definition::Fixed(size) => self.take(*size).and_then(|bytes| self.write_bytes(bytes)),
        }
    }

    /// Unless it is null, the value is wrapped in an object that names its branch.
    fn union(&mut self, branches: &[Type]) -> Result<(), String> {
        let branch = self.choose(branches, "a union has no branch")?;
        let name = match (branch, self.dialect) {
            (Type::Null, _) => return self.write(()),
            (_, Dialect::Ottla) => self.schema.name_of(branch),
            (_, Dialect::Kcat) => self.schema.short_name_of(branch),
        };
        self.nested(*b"{}", |this| this.member(name, branch))
    }

    /// Arrays and maps come in blocks, each with its count. An empty one ends them.
    fn blocks(&mut self, item: impl Fn(&mut Self) -> Result<(), String>) -> Result<(), String> {
        loop {
            let count = varint::read(&mut self.input)?;
            if count == 0 {
                return Ok(());
            }
            // After a negative count comes the block's size, for readers that skip it.
            if count < 0 {
                varint::read(&mut self.input)?;
            }
            for _ in 0..count.unsigned_abs() {
                self.separate();
                item(self)?;
            }
        }
    }

    fn choose<'t, T>(&mut self, options: &'t [T], lack: &str) -> Result<&'t T, String> {
        let index = varint::read(&mut self.input)?;
        let chosen = usize::try_from(index).ok().and_then(|index| options.get(index));
        chosen.ok_or_else(|| format!("{lack} {index}"))
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8], String> {
        self.input.split_off(..size).ok_or_else(|| "the data ends too soon".to_owned())
    }

    fn take_array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    fn take_sized(&mut self) -> Result<&'a [u8], String> {
        let size = varint::read(&mut self.input)?;
        self.take(size.try_into().map_err(|_| format!("{size} is not a length"))?)
    }

    fn take_string(&mut self) -> Result<&'a str, String> {
        str::from_utf8(self.take_sized()?).map_err(|_| "a string is not UTF-8".to_owned())
    }

    fn nested(
        &mut self,
        [open, close]: [u8; 2],
        contents: impl FnOnce(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        self.out.push(open);
        contents(self)?;
        self.out.push(close);
        self.depth -= 1;
        self.check_size()
    }

    fn member(&mut self, name: &str, of: &Type) -> Result<(), String> {
        self.write_string(name)?;
        self.punctuate(b':');
        self.value(of)
    }

    /// Writes a comma, unless an object or an array has just begun.
    fn separate(&mut self) {
        if !matches!(self.out.last(), Some(b'{' | b'[')) {
            self.punctuate(b',');
        }
    }

    fn punctuate(&mut self, mark: u8) {
        self.out.push(mark);
        if self.dialect == Dialect::Kcat {
            self.out.push(b' ');
        }
    }

    /// JSON has no numbers for some floats, so they are strings, as Java writes them.
    fn write_real(&mut self, number: impl Into<f64> + Serialize + Copy) -> Result<(), String> {
        match number.into() {
            f64::INFINITY => self.write("Infinity"),
            f64::NEG_INFINITY => self.write("-Infinity"),
            wide if wide.is_nan() => self.write("NaN"),
            wide if self.dialect == Dialect::Kcat => self.write_raw(&jansson::real(wide)),
            _ => self.write(number),
        }
    }

    /// Each byte is the character with that code.
    fn write_bytes(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.write_string(&encoding_rs::mem::decode_latin1(bytes))
    }

    fn write_string(&mut self, text: &str) -> Result<(), String> {
        match self.dialect {
            Dialect::Ottla => self.write(text),
            Dialect::Kcat => self.write_raw(&jansson::string(text)),
        }
    }

    fn write(&mut self, value: impl Serialize) -> Result<(), String> {
        serde_json::to_writer(&mut self.out, &value).map_err(|error| error.to_string())?;
        self.check_size()
    }

    fn write_raw(&mut self, json: &str) -> Result<(), String> {
        self.out.extend(json.as_bytes());
        self.check_size()
    }

    fn check_size(&self) -> Result<(), String> {
        if self.out.len() > MAX_SIZE { Err(too_large()) } else { Ok(()) }
    }
}
