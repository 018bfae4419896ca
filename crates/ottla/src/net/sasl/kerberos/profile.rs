//! The syntax of `krb5.conf`: sections, relations that may nest in braces, and includes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::types::Arrange;

/// No file of Kerberos's is near this size, so a path to the wrong thing ends here.
const LARGEST: u64 = 16 << 20;
/// This ends files that include each other.
const MOST_NESTED_FILES: usize = 5;
const MOST_NESTED_BRACES: usize = 8;

/// Every value under its path, such as `realms`, `EXAMPLE.COM`, `kdc`, in the order of the files.
#[derive(Debug, Default)]
pub(super) struct Profile(Vec<(Vec<String>, String)>);

pub(super) enum Include<'a> {
    File(&'a str),
    Directory(&'a str),
}

pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    match File::open(path)?.take(LARGEST).read_to_end(&mut content)? as u64 {
        LARGEST => Err(io::ErrorKind::FileTooLarge.into()),
        _ => Ok(content),
    }
}

impl Profile {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where one value is wanted, the first counts.
    pub(super) fn values<'a>(&'a self, path: &[&str]) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == path).map(|(_, value)| &**value)
    }

    pub(super) fn add_file(&mut self, path: &Path) -> Result<(), String> {
        self.add_nested(path, 0)
    }

    fn add_nested(&mut self, path: &Path, depth: usize) -> Result<(), String> {
        if depth > MOST_NESTED_FILES {
            return Err("the files include each other".into());
        }
        let content = read_file(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&content);
        let mut include = |profile: &mut Self, include: Include<'_>| match include {
            Include::File(name) => profile.add_nested(Path::new(name), depth + 1),
            Include::Directory(name) => profile.add_directory(Path::new(name), depth + 1),
        };
        self.parse(&text, &mut include).map_err(|why| format!("{path:?}, {why}"))
    }

    /// The rule on names keeps out the back-ups of editors and package managers.
    fn add_directory(&mut self, path: &Path, depth: usize) -> Result<(), String> {
        // A krb5.conf that is copied into a container names directories that were left behind.
        let entries = match path.read_dir() {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(format!("cannot read {path:?}: {error}")),
        };
        let mut names =
            Vec::from_iter(entries.flatten().flat_map(|entry| entry.file_name().into_string()));
        names.arrange();
        for name in names {
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
            let is_included = is_plain || (name.ends_with(".conf") && !name.starts_with('.'));
            if is_included && path.join(&name).is_file() {
                self.add_nested(&path.join(name), depth)?;
            }
        }
        Ok(())
    }

    pub(super) fn parse(
        &mut self,
        text: &str,
        include: &mut dyn FnMut(&mut Self, Include<'_>) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut path: Vec<String> = Vec::new();
        // The name of the last line, if that had no value: its brace may be on this one.
        let mut pending = None;
        for (index, line) in text.lines().enumerate() {
            let at = |why: &str| format!("line {}: {why}", index + 1);
            let line = without_comment(line);
            if line.is_empty() {
                continue;
            }
            let previous = pending.take();
            match line.split_once(char::is_whitespace).map(|(word, rest)| (word, rest.trim())) {
                Some(("include", name)) => {
                    include(self, Include::File(name)).map_err(|why| at(&why))?
                }
                Some(("includedir", name)) => {
                    include(self, Include::Directory(name)).map_err(|why| at(&why))?
                }
                _ if let Some(header) = line.strip_prefix('[') => {
                    let (name, _) = header.split_once(']').ok_or_else(|| at("a `]` is missing"))?;
                    path = vec![name.trim().to_owned()];
                }
                // As in MIT's library, whatever is before the first section is a comment.
                _ if path.is_empty() => {}
                _ if line == "{" => path.push(previous.ok_or_else(|| at("this `{` has no name"))?),
                _ if line.starts_with('}') && path.len() > 1 => drop(path.pop()),
                _ => {
                    let (name, value) =
                        line.split_once('=').ok_or_else(|| at("expected NAME = VALUE"))?;
                    // A star keeps later files from adding values. The first value wins anyway.
                    let name = name.trim().trim_end_matches('*').to_owned();
                    match value.trim() {
                        "" => pending = Some(name),
                        "{" => path.push(name),
                        value => {
                            let path = [&path[..], &[name]].concat();
                            self.0.push((path, value.trim_matches('"').to_owned()));
                        }
                    }
                }
            }
            if path.len() > MOST_NESTED_BRACES {
                return Err(at("a `}` is missing before this"));
            }
        }
        Ok(())
    }
}

/// MIT's library has comments only on lines of their own, but people also end lines with them.
fn without_comment(line: &str) -> &str {
    let line = line.trim();
    if line.starts_with(['#', ';']) {
        return "";
    }
    let end = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
    line[..end.unwrap_or(line.len())].trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_write_it_with_its_includes() {
        let directory = tempfile::tempdir().unwrap();
        let write =
            |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
        for (name, host) in
            [("b_plain", "b"), ("a.conf", "a"), ("c.conf~", "x"), (".d.conf", "x"), ("e.txt", "e")]
        {
            write(name, &format!("[realms]\nR = {{\nkdc = {host}\n}}"));
        }
        let home = directory.path().display();
        write(
            "main.ini",
            &format!(
                "\u{feff}includedir {home}\r\nincludedir {home}/absent\r\nstray words\r\n[realms]\r\n ; note\r\n\tR =\r\n {{\r\n  \
                 kdc=\"c\"  # main\r\n  inner = {{\r\n kdc = x\r\n }}*\r\n kdc* = d\r\n }}\r\ninclude {home}/e.txt\r\n"
            ),
        );
        let mut profile = Profile::default();
        profile.add_file(&directory.path().join("main.ini")).unwrap();
        assert_eq!(
            Vec::from_iter(profile.values(&["realms", "R", "kdc"])),
            ["a", "b", "c", "d", "e"]
        );
    }

    #[test]
    fn a_fault_is_named_with_its_file_and_line() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("krb5.conf");
        for (text, why) in [
            ("[realms\n".to_owned(), "krb5.conf\", line 1: a `]` is missing"),
            ("[realms]\n\nkdc a".to_owned(), "line 3: expected NAME = VALUE"),
            (format!("include {}.absent", path.display()), "line 1: cannot read"),
            (format!("include {}", path.display()), "include each other"),
        ] {
            std::fs::write(&path, text).unwrap();
            let error = Profile::default().add_file(&path).unwrap_err();
            assert!(error.contains(why), "{error}");
        }
    }
}
