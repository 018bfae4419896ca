//! Tables for people, and lines of JSON for programs.

use std::io::{self, IsTerminal, Write};

use serde_json::Value;

use crate::failure::Result;
use crate::terminal::{escaped, steers};

/// Prints objects with the same fields in columns, under those fields' names. Numbers are set to
/// the right, and null is a dash. No rows print nothing.
pub(crate) fn print(rows: &[Value]) -> Result<()> {
    if rows.is_empty() { Ok(()) } else { say(lines(rows).join("\n")) }
}

pub(crate) fn lines(rows: &[Value]) -> Vec<String> {
    let Some(first) = rows.first().and_then(Value::as_object) else { return Vec::new() };
    let mut lines = vec![String::new(); rows.len() + 1];
    for name in first.keys() {
        let column = || rows.iter().map(|row| &row[name]);
        let heading = name.to_uppercase().replace('_', " ");
        let cells = Vec::from_iter([heading].into_iter().chain(column().map(cell)));
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        let is_numeric = column().any(Value::is_number);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line +=
                &if is_numeric { format!("{cell:>width$}  ") } else { format!("{cell:<width$}  ") };
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if text.is_empty() => "-".to_owned(),
        Value::String(text) => escaped(text),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        other => other.to_string(),
    }
}

/// Prints a table, or with `json` one line for each row.
pub(crate) fn print_or_json(rows: &[Value], json: bool) -> Result<()> {
    if json { rows.iter().try_for_each(say_json) } else { print(rows) }
}

/// JSON must escape only some of the characters that steer a terminal. There, this escapes the rest.
pub(crate) fn say_json(value: &Value) -> Result<()> {
    if !io::stdout().is_terminal() {
        return say(value);
    }
    let mut line = String::new();
    for c in value.to_string().chars() {
        if steers(c) {
            line += &format!("\\u{:04x}", u32::from(c));
        } else {
            line.push(c);
        }
    }
    say(line)
}

/// Unlike `println!`, it does not panic at a closed pipe.
pub(crate) fn say(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout().lock(), "{line}")?)
}
