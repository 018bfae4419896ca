//! The tables in docs/configuration.md. `UPDATE=1` rewrites them.

use super::super::table::TABLES;
use super::super::unapplied::{Fate, UNAPPLIED};

fn listed<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let quote = |word: &str| format!("`{word}{}`", if word.ends_with('.') { "*" } else { "" });
    Vec::from_iter(words.map(quote)).join(", ")
}

#[test]
fn the_manual_lists_the_table() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let mut expected = page.split("\n### Client\n").next().unwrap().to_owned();
    for (heading, rows) in TABLES {
        expected += &format!("\n### {heading}\n\n| Name | Default | Meaning |\n|---|---|---|\n");
        for row in *rows {
            let names = listed(row.names.iter().copied());
            expected += &format!("| {names} | {} | {} |\n", row.default, row.meaning);
        }
    }
    let mut refused =
        "\n## Refused\n\n| Name | Unless it is empty or | Because |\n|---|---|---|\n".to_owned();
    let mut warned = refused.replace("Refused", "Warned about");
    let mut ignored = "\n## Ignored\n\n| Name | Because |\n|---|---|\n".to_owned();
    for entry in UNAPPLIED {
        let names = listed(entry.names.split(' '));
        let line = |values: &[&str]| {
            format!("| {names} | {} | {} |\n", listed(values.iter().copied()), entry.reason)
        };
        match entry.fate {
            Fate::Refused(values) => refused += &line(values),
            Fate::Warned(values) => warned += &line(values),
            Fate::Ignored => ignored += &format!("| {names} | {} |\n", entry.reason),
        }
    }
    expected += &[refused, warned, ignored].concat();
    if std::env::var_os("UPDATE").is_some() {
        return std::fs::write(path, expected).unwrap();
    }
    assert!(page == expected, "docs/configuration.md is stale: run `just generate`");
}
