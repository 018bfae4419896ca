//! kcat's backslashes. It keeps its text in C strings, so a zero byte ends a delimiter or a stretch of a format.

use std::ffi::OsStr;

use crate::failure::{Failure, Result};

/// For `-D` and `-K`. Any other backslash stands for itself.
pub(super) fn delimiter(text: &OsStr) -> Result<Vec<u8>> {
    let mut rest = text.as_encoded_bytes();
    let mut bytes = Vec::new();
    while let Some((&first, after)) = rest.split_first() {
        let byte;
        (byte, rest) = match (first, after) {
            (b'\\', [b'x', digits @ ..]) => number(digits, 16).ok_or_else(|| {
                Failure::Usage(r"in a delimiter, \x needs hexadecimal digits".into())
            })?,
            (b'\\', [letter @ (b'n' | b'r' | b't'), after @ ..]) => (control(*letter), after),
            _ => (first, after),
        };
        bytes.push(byte);
    }
    Ok(up_to_zero(bytes))
}

/// For the text of `-f`. A number is decimal, or octal after a 0. Any other backslash is dropped.
pub(super) fn text(mut rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((&first, after)) = rest.split_first() {
        let escaped = match (first, after) {
            (b'\\', [b'x', digits @ ..]) => number(digits, 16).or(Some((0, digits))),
            (b'\\', [b'0', ..]) => number(after, 8),
            (b'\\', [b'1'..=b'9', ..]) => number(after, 10),
            (b'\\', [letter, after @ ..]) => Some((control(*letter), after)),
            _ => None,
        };
        let byte;
        (byte, rest) = escaped.unwrap_or((first, after));
        bytes.push(byte);
    }
    up_to_zero(bytes)
}

fn control(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        other => other,
    }
}

/// Takes every digit there is, and gives the number's lowest byte and what follows.
fn number(text: &[u8], radix: u8) -> Option<(u8, &[u8])> {
    let digits =
        Vec::from_iter(text.iter().map_while(|&byte| char::from(byte).to_digit(radix.into())));
    let value = digits
        .iter()
        .fold(0_u8, |value, &digit| value.wrapping_mul(radix).wrapping_add(digit as u8));
    (!digits.is_empty()).then(|| (value, &text[digits.len()..]))
}

fn up_to_zero(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(usize::MAX));
    bytes
}
