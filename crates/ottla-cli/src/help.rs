//! Examples in `--help`. A family of commands lists them once, and each member shows its own.

use clap::Command;

/// Gives each subcommand that has no examples those of its parent's that run it.
pub(crate) fn hand_down_examples(command: Command, path: &str) -> Command {
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    command.mut_subcommands(|mut child| {
        let path = format!("{path} {}", child.get_name());
        let own = Vec::from_iter(examples.lines().filter(|line| runs(line, &path)));
        if child.get_after_help().is_none() && !own.is_empty() {
            child = child.after_help(format!("Examples:\n{}", own.join("\n")));
        }
        hand_down_examples(child, &path)
    })
}

pub(crate) fn runs(example: &str, path: &str) -> bool {
    format!("{example} ").contains(&format!("{path} "))
}
