//! Compares each stable crate's public API with the listing that is checked in beside it, or with
//! `UPDATE` set, rewrites that. It runs from the workspace's root, under `just api`.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt::Write;
use std::process::ExitCode;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut status = ExitCode::SUCCESS;
    for name in ["ottla", "ottla-testkit"] {
        let (path, today) = (format!("crates/{name}/public-api.txt"), listing(name)?);
        if std::env::var_os("UPDATE").is_some() {
            std::fs::write(&path, &today)?;
        }
        let promised = std::fs::read_to_string(&path)?;
        let [promised, today] = [&promised, &today].map(|text| BTreeSet::from_iter(text.lines()));
        promised.difference(&today).for_each(|item| eprintln!("- {item}"));
        today.difference(&promised).for_each(|item| eprintln!("+ {item}"));
        if promised != today {
            eprintln!(
                "{path} is out of date. If nothing above breaks a program, run `just generate`."
            );
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn listing(name: &str) -> Result<String, Box<dyn Error>> {
    let json = format!("target/doc/{}.json", name.replace('-', "_"));
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    // Compilers differ over these unstable traits.
    let is_noise = |item: &String| {
        ["Freeze for", "UnsafeUnpin for", "StructuralPartialEq for"]
            .iter()
            .any(|word| item.contains(word))
    };
    let mut text = String::new();
    for item in api.items().map(ToString::to_string).filter(|item| !is_noise(item)) {
        writeln!(text, "{item}")?;
    }
    Ok(text)
}
