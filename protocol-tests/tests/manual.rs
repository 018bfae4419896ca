//! The manual stays true: its Rust samples are compiled, its settings are accepted, and its links
//! lead somewhere.

use std::path::{Path, PathBuf};

use ottla::{Client, Dialect, Properties};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages
        .chain([root.join("README.md")])
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn every_page_with_a_rust_sample_is_a_doctest() {
    for (path, _) in pages().iter().filter(|(_, text)| text.contains("```rust")) {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(include_str!("../src/lib.rs").contains(&format!("/{name}\")]")), "{name}");
    }
}

#[test]
fn every_sample_of_settings_is_accepted() {
    let pages = pages();
    let samples =
        Vec::from_iter(pages.iter().flat_map(|(_, text)| text.split("```properties\n").skip(1)));
    assert!(!samples.is_empty());
    for sample in samples {
        let properties = Properties::parse(sample.split("```").next().unwrap()).unwrap();
        let outcome = Client::from_properties(&properties, Dialect::Ottla);
        assert!(outcome.is_ok(), "{outcome:?}: {sample}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (path, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{path:?} links to {link}");
            let has_heading = |text: String| {
                let mut headings = text.lines().filter_map(|line| Some(line.split_once("## ")?.1));
                headings.any(|heading| heading.to_lowercase().replace(' ', "-") == anchor)
            };
            assert!(
                anchor.is_empty() || has_heading(std::fs::read_to_string(target).unwrap()),
                "{path:?} links to {link}"
            );
        }
    }
}
