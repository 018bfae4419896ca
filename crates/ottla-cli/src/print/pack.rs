//! The pack strings of `-s`, which print binary integers as text.

use std::io::{self, Write};

use crate::schemas::Part;

/// How keys and values are unpacked, if they are.
#[derive(Debug, Clone, Default)]
pub(crate) struct Packs {
    pub(super) key: Option<Pack>,
    pub(super) value: Option<Pack>,
    /// The parts for which `avro` is given in place of a pack string.
    pub(crate) avro: Vec<Part>,
}

#[derive(Debug, Clone)]
pub(super) struct Pack(String);

impl Packs {
    /// Each is `key=PACK`, `value=PACK`, or `PACK` for both.
    pub(crate) fn parse(given: &[String]) -> Result<Self, String> {
        let mut packs = Self::default();
        for text in given {
            let (parts, pack) = match text.split_once('=') {
                Some(("key", pack)) => (&[Part::Key][..], pack),
                Some(("value", pack)) => (&[Part::Value][..], pack),
                _ => (&[Part::Key, Part::Value][..], &text[..]),
            };
            let pack = if pack == "avro" { None } else { Some(Pack::parse(pack)?) };
            packs.avro.retain(|part| !parts.contains(part));
            for part in parts {
                match part {
                    Part::Key => packs.key = pack.clone(),
                    Part::Value => packs.value = pack.clone(),
                }
                if pack.is_none() {
                    packs.avro.push(*part);
                }
            }
        }
        Ok(packs)
    }

    pub(crate) fn unpacks(&self, part: Part) -> bool {
        match part {
            Part::Key => self.key.is_some(),
            Part::Value => self.value.is_some(),
        }
    }
}

impl Pack {
    fn parse(text: &str) -> Result<Self, String> {
        match !text.is_empty() && text.chars().all(|token| " <>bBhHiIqQcs$".contains(token)) {
            true => Ok(Self(text.to_owned())),
            false => Err(format!(
                "-s takes a string of < > b B h H i I q Q c s $ and spaces, not {text:?}"
            )),
        }
    }

    pub(super) fn write(&self, out: &mut impl Write, mut data: &[u8]) -> io::Result<()> {
        let mut is_little_endian = false;
        for token in self.0.chars() {
            let len = match token.to_ascii_lowercase() {
                'b' | 'c' => 1,
                'h' => 2,
                'i' => 4,
                'q' => 8,
                's' => data.len(),
                _ => 0,
            };
            let left = data.len();
            let field = data.split_off(..len).ok_or_else(|| {
                mismatch(format!("{token} takes {len} bytes, and {left} are left"))
            })?;
            match token {
                '<' | '>' => is_little_endian = token == '<',
                ' ' => out.write_all(b" ")?,
                '$' if left > 0 => return Err(mismatch(format!("{left} bytes are left at the $"))),
                '$' => {}
                'c' | 's' => out.write_all(field)?,
                _ => {
                    write!(out, "{}", integer(field, is_little_endian, token.is_ascii_lowercase()))?
                }
            }
        }
        Ok(())
    }
}

fn integer(field: &[u8], is_little_endian: bool, is_signed: bool) -> i128 {
    let append = |number: i128, byte: &u8| number << 8 | i128::from(*byte);
    let number =
        if is_little_endian { field.iter().rfold(0, append) } else { field.iter().fold(0, append) };
    let unused = 128 - 8 * field.len();
    if is_signed { number << unused >> unused } else { number }
}

fn mismatch(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
