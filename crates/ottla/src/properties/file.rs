//! The syntax of Java's properties files, as `java.util.Properties::load` reads it.

use std::str::Chars;

const BROKEN_ESCAPE: &str = "has a broken \\u escape";

pub(super) fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim_start).zip(1..);
    let mut entries = Vec::new();
    while let Some((first, number)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut line = first.to_owned();
        while is_continued(&line) {
            line.pop();
            line += lines.next().map_or("", |(next, _)| next);
        }
        if line.ends_with(char::is_whitespace) && is_continued(line.trim_end()) {
            tracing::warn!(
                line = number,
                "a space after the last backslash keeps the line from continuing"
            );
        }
        if drops_a_backslash(&line) {
            tracing::warn!(line = number, "a backslash begins an escape; write two to mean one");
        }
        entries.push(entry(&line).map_err(|why| format!("line {number} {why}"))?);
    }
    Ok(entries)
}

/// Two backslashes stand for one, so only an odd number at the end continues the line.
fn is_continued(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

/// Java drops a backslash that begins no known escape. That is seldom what was meant: it comes from a
/// Windows path, or from a password in a file of kcat's, which has no escapes.
fn drops_a_backslash(line: &str) -> bool {
    let line = line.replace(r"\\", "");
    line.split('\\').skip(1).any(|rest| !rest.starts_with(|c| "nrtfu:=#! \"'".contains(c)))
}

/// No setting's name needs an escape, so only values are unescaped.
fn entry(line: &str) -> Result<(String, String), &'static str> {
    let is_separator = |c: char| c == '=' || c == ':' || c.is_whitespace();
    let (name, rest) = line.split_at(line.find(is_separator).unwrap_or(line.len()));
    if name.is_empty() {
        return Err("has no name");
    }
    let rest = rest.trim_start();
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start();
    Ok((name.to_owned(), unescape(value)?))
}

fn unescape(value: &str) -> Result<String, &'static str> {
    // Java writes a character beyond U+FFFF as two escapes, so the value is gathered as UTF-16.
    let mut units = Vec::new();
    let mut chars = value.chars();
    while let Some(mut next) = chars.next() {
        if next == '\\' {
            next = match chars.next().unwrap_or('\\') {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'f' => '\x0c',
                'u' => {
                    units.push(code_unit(&mut chars)?);
                    continue;
                }
                other => other,
            };
        }
        units.extend_from_slice(next.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| BROKEN_ESCAPE)
}

/// Reads the four hexadecimal digits of a Unicode escape.
fn code_unit(chars: &mut Chars<'_>) -> Result<u16, &'static str> {
    let digits: String = chars.take(4).filter(char::is_ascii_hexdigit).collect();
    if digits.len() < 4 {
        return Err(BROKEN_ESCAPE);
    }
    u16::from_str_radix(&digits, 16).map_err(|_| BROKEN_ESCAPE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_as_people_save_them() {
        let text = "\u{feff}# comment \\\r\n  a = 1\r\n\r\n! other\rb: x,\\\r\n     y\nc z\nd=h\\:1\\u00e9\\\\\ne";
        let entries = parse(text).unwrap();
        let entries: Vec<_> = entries.iter().map(|(name, value)| (&name[..], &value[..])).collect();
        assert_eq!(entries, [("a", "1"), ("b", "x,y"), ("c", "z"), ("d", "h:1é\\"), ("e", "")]);
        assert!(drops_a_backslash(r"a=C:\certs") && !drops_a_backslash(r"a=C\:\\certs\n"));
    }

    #[test]
    fn a_broken_line_is_named_by_its_number() {
        assert_eq!(parse("a=1\r\n=2").unwrap_err(), "line 2 has no name");
        assert_eq!(parse("\n\na=\\u12").unwrap_err(), "line 3 has a broken \\u escape");
    }
}
