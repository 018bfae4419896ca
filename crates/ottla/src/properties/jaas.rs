//! The value of `sasl.jaas.config`: `MODULE FLAG NAME="VALUE" ... ;`
//!
//! It holds passwords, so no error quotes any of it.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::values::Parsed;

const FORM: &str =
    r#"one login module, as in `PlainLoginModule required username="u" password="p";`"#;

#[derive(Clone, Default)]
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
    let tokens = tokens(text).ok_or(FORM)?;
    // People often leave the semicolon out, which Java refuses and nothing depends on.
    let tokens = tokens.strip_suffix(&[Token::End]).unwrap_or(&tokens);
    let [Token::Text(module), Token::Text(flag), options @ ..] = tokens else {
        return Err(FORM.into());
    };
    if !["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_ascii_lowercase()) {
        return Err(FORM.into());
    }
    let options = options.chunks(3).map(|option| match option {
        [Token::Text(name), Token::Equals, Token::Text(value)] => Ok((name.clone(), value.clone())),
        _ => Err(FORM),
    });
    let module = module.rsplit('.').next().unwrap_or_default().to_owned();
    Ok(Jaas { module, options: options.collect::<Result<_, _>>()? })
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let (mut chars, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = chars.next() {
        tokens.push(match first {
            _ if first.is_whitespace() => continue,
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Text(quoted(&mut chars, first)?),
            _ => {
                let in_word = |c: &char| !c.is_whitespace() && !"=;\"'".contains(*c);
                let rest = std::iter::from_fn(|| chars.next_if(in_word));
                Token::Text([first].into_iter().chain(rest).collect())
            }
        });
    }
    Some(tokens)
}

/// The escapes are those of Java's `StreamTokenizer`, so a password means the same here.
fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            end if end == quote => return Some(text),
            '\\' => match chars.next()? {
                first @ '0'..='7' => {
                    let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8)));
                    let digits =
                        [first].into_iter().chain(more).take(if first < '4' { 3 } else { 2 });
                    digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')).into()
                }
                other => {
                    "abfnrtv".find(other).map_or(other, |at| b"\x07\x08\x0c\n\r\t\x0b"[at].into())
                }
            },
            other => other,
        });
    }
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
