//! Strings and numbers as kcat prints them in Avro, which is through the C library Jansson.

/// All but ASCII is escaped, in UTF-16.
pub(super) fn string(text: &str) -> String {
    let mut out = String::from('"');
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(b'\x08') => out.push_str(r"\b"),
            Ok(b'\x0c') => out.push_str(r"\f"),
            Ok(byte @ (b'\n' | b'\r' | b'\t' | b'"' | b'\\')) => {
                out.extend(byte.escape_ascii().map(char::from));
            }
            Ok(byte @ b' '..=0x7f) => out.push(byte.into()),
            _ => out.push_str(&format!(r"\u{unit:04X}")),
        }
    }
    out + "\""
}

/// C's `%.17g`, but with `.0` after a whole number, and no plus sign or padding in an exponent.
pub(super) fn real(number: f64) -> String {
    let scientific = format!("{number:.16e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or_default();
    if !(-4..17).contains(&exponent) {
        return format!("{}e{exponent}", digits.trim_end_matches('0').trim_end_matches('.'));
    }
    let fixed = format!("{number:.*}", (16 - exponent) as usize);
    let (whole, fraction) = fixed.split_once('.').unwrap_or((&fixed, ""));
    format!("{whole}.{:0<1}", fraction.trim_end_matches('0'))
}
