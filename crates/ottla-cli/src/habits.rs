//! Advice for arguments that are typed out of habit from Kafka's scripts.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, Error, ErrorKind};

/// Puts the advice in the place of clap's tips, which would be to pass the flag as a value.
pub(crate) fn with_advice(mut error: Error, arguments: &[OsString]) -> Error {
    if error.kind() == ErrorKind::UnknownArgument
        && let Some(ContextValue::String(unknown)) = error.get(ContextKind::InvalidArg)
        && let Some(advice) = advice(unknown, arguments)
    {
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![advice.into()]));
    }
    error
}

fn advice(unknown: &str, arguments: &[OsString]) -> Option<String> {
    let command = arguments.get(1)?.to_str()?;
    Some(match (command, unknown) {
        ("kcat", _) => "`kcat` must be the first argument".to_owned(),
        ("consume", "--from-beginning") => {
            "leave it out, since that is the default; `-o` chooses another start".to_owned()
        }
        ("topics", "-t" | "--topic") | ("groups", "-g" | "--group") => {
            format!("give the name by itself, without `{unknown}`")
        }
        ("topics" | "groups", "--list" | "--describe" | "--delete") | ("topics", "--create") => {
            format!("that is `ottla {command} {}`", unknown.trim_start_matches('-'))
        }
        _ => return None,
    })
}
