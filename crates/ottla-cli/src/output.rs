//! What the commands that manage a cluster print: a table or lines of JSON, and what came of each change.

use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::table;
use crate::terminal::escaped;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Output {
    /// Print a line of JSON for each item
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Output {
    /// `none` is said to a person if there are no rows.
    pub(crate) fn rows(self, rows: impl IntoIterator<Item = Value>, none: &str) -> Result<()> {
        let rows = Vec::from_iter(rows);
        if rows.is_empty() && !self.json {
            eprintln!("{none}");
        }
        table::print_or_json(&rows, self.json)
    }

    /// Prints the rows of the items that have succeeded, and names each of the others.
    pub(crate) fn found<K, V, R: IntoIterator<Item = Value>>(
        self,
        outcomes: impl IntoIterator<Item = (K, ottla::Result<V>)>,
        none: &str,
        rows: impl Fn(K, V) -> R,
    ) -> Result<()> {
        let (mut all, mut failures) = (Vec::new(), Vec::new());
        for (item, outcome) in outcomes {
            match outcome {
                Ok(value) => all.extend(rows(item, value)),
                Err(error) => failures.push(error.to_string()),
            }
        }
        let shown = if failures.is_empty() {
            self.rows(all, none)
        } else {
            table::print_or_json(&all, self.json)
        };
        fail_for(failures).and(shown)
    }

    /// Says what was done for each item, and fails if any was not.
    pub(crate) fn changed<K, V>(
        self,
        outcomes: impl IntoIterator<Item = (K, ottla::Result<V>)>,
        change: impl Fn(&K) -> String,
    ) -> Result<()> {
        self.report(
            outcomes.into_iter().map(|(item, outcome)| (change(&item), outcome.err())).collect(),
        )
    }

    /// The same for a call that has one item.
    pub(crate) fn changed_one(self, outcome: ottla::Result<()>, change: String) -> Result<()> {
        self.report(vec![(change, outcome.err())])
    }

    fn report(self, changes: Vec<(String, Option<ottla::Error>)>) -> Result<()> {
        let mut failures = Vec::new();
        for (change, error) in changes {
            let error = error.map(|error| error.to_string());
            if self.json {
                // A reader that has stopped must not hide a later failure.
                let _ = table::say_json(&json!({ "change": change, "error": error }));
            } else if error.is_none() {
                eprintln!("{}", escaped(&change));
            }
            failures.extend(error);
        }
        fail_for(failures)
    }

    /// Shows a plan. Gives true if it is to be carried out, even if whoever reads it has stopped early.
    pub(crate) fn preview(self, plan: impl IntoIterator<Item = Value>, execute: bool) -> bool {
        if !(execute && self.json) {
            let _ = self.rows(plan, "there is nothing to do");
        }
        if !execute {
            eprintln!("nothing was changed; add --execute to do this");
        }
        execute
    }
}

/// The values of all items. If any has failed, it names each of those.
pub(crate) fn all_of<K, V>(
    outcomes: impl IntoIterator<Item = (K, ottla::Result<V>)>,
) -> Result<Vec<V>> {
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    for (_, outcome) in outcomes {
        match outcome {
            Ok(value) => values.push(value),
            Err(error) => errors.push(error),
        }
    }
    let Some(last) = errors.pop() else { return Ok(values) };
    for earlier in errors {
        Failure::from(earlier).report();
    }
    Err(last.into())
}

/// Names each failure, and fails if there is one.
pub(crate) fn fail_for(mut failures: Vec<String>) -> Result<()> {
    let Some(last) = failures.pop() else { return Ok(()) };
    for earlier in failures {
        Failure::Failed(earlier).report();
    }
    Err(Failure::Failed(last))
}
