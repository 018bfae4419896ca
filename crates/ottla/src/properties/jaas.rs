//! The value of `sasl.jaas.config`: `MODULE FLAG NAME="VALUE" ... ;`
//!
//! It holds passwords, so no error quotes any of it.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::values::Parsed;

const EXPECTED: &str =
    r#"one login module, as in `PlainLoginModule required username="u" password="p";`"#;

#[derive(Clone, Default)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Jaas {
    /// The class, less its package.
    pub(super) module: String,
    pub(super) options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
}

pub(crate) fn parse(text: &str) -> Parsed<Jaas> {
    if has_curly_quotes(text) {
        return Err(
            "straight quotes around each value, and not a word processor's curly ones".into()
        );
    }
    let tokens = tokens(text).ok_or(EXPECTED)?;
    // People often leave the semicolon out, which Java refuses and nothing depends on.
    let tokens = tokens.strip_suffix(&[Token::End]).unwrap_or(&tokens);
    let [Token::Text(module), Token::Text(flag), options @ ..] = tokens else {
        return Err(EXPECTED.into());
    };
    if !["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_ascii_lowercase()) {
        return Err(EXPECTED.into());
    }
    let module = module.rsplit('.').next().unwrap_or_default().to_owned();
    let mut jaas = Jaas { module, options: BTreeMap::new() };
    for option in options.chunks(3) {
        let [Token::Text(name), Token::Equals, Token::Text(value)] = option else {
            return Err(EXPECTED.into());
        };
        jaas.options.insert(name.clone(), value.clone());
    }
    Ok(jaas)
}

/// Inside straight quotes they may be part of a password.
fn has_curly_quotes(text: &str) -> bool {
    let mut unquoted = text.split(['"', '\'']).step_by(2);
    unquoted.any(|part| {
        part.split('=').skip(1).any(|value| value.trim_start().starts_with(['“', '‘', '„']))
    })
}

/// Gives `None` if a quote is not closed.
fn tokens(text: &str) -> Option<Vec<Token>> {
    let mut chars = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(first) = chars.next() {
        tokens.push(match first {
            _ if first.is_whitespace() => continue,
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Text(quoted(&mut chars, first)?),
            _ => Token::Text(word(&mut chars, first)),
        });
    }
    Some(tokens)
}

fn word(chars: &mut Peekable<Chars<'_>>, first: char) -> String {
    let mut word = String::from(first);
    while let Some(next) = chars.next_if(|c| !c.is_whitespace() && !"=;\"'".contains(*c)) {
        word.push(next);
    }
    word
}

fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        match chars.next()? {
            end if end == quote => return Some(text),
            '\\' => text.push(escaped(chars)?),
            other => text.push(other),
        }
    }
}

/// The escapes are those of Java's `StreamTokenizer`, so a password means the same here.
fn escaped(chars: &mut Peekable<Chars<'_>>) -> Option<char> {
    Some(match chars.next()? {
        first @ '0'..='7' => octal(chars, first),
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        other => other,
    })
}

/// An octal escape has up to three digits, and takes the third only if the value fits in a byte.
fn octal(chars: &mut Peekable<Chars<'_>>, first: char) -> char {
    let max_digits = if first < '4' { 3 } else { 2 };
    let mut code = first as u8 - b'0';
    for _ in 1..max_digits {
        let Some(digit) = chars.next_if(|c| c.is_digit(8)) else { break };
        code = code * 8 + (digit as u8 - b'0');
    }
    code.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_as_java_reads_them() {
        let jaas = parse(r#"a.b.PlainLoginModule  Required username = 'al ice' password="p\"=;\\\101\t\q" flag=true ;"#).unwrap();
        assert_eq!(jaas.module, "PlainLoginModule");
        assert_eq!(Vec::from_iter(jaas.options.values()), ["true", "p\"=;\\A\tq", "al ice"]);
        assert!(parse("M required").unwrap().options.is_empty());
        assert_eq!(parse(r#"M required a="=“b”""#).unwrap().options["a"], "=“b”");
        assert!(parse("M required a=“b”;").unwrap_err().contains("curly"));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in
            ["", "M", "M needed;", "M required a;", r#"M required a="b"#, "M required; N required;"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
