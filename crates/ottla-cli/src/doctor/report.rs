//! The doctor's checks as they are printed, and the verdict that they add up to.

use std::time::Duration;

use console::Style;
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::table::say;
use crate::terminal::escaped;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Ok,
    /// A client can work in spite of it.
    Warning,
    Broken,
}

pub(super) struct Check {
    /// What was looked at, such as a broker or a topic.
    pub(super) subject: String,
    pub(super) step: &'static str,
    pub(super) status: Status,
    pub(super) took: Option<Duration>,
    pub(super) findings: Vec<String>,
    pub(super) problem: Option<String>,
    pub(super) remedy: Option<String>,
}

impl Check {
    pub(super) fn passed(subject: &str, step: &'static str, findings: Vec<String>) -> Self {
        let subject = subject.to_owned();
        Self {
            subject,
            step,
            status: Status::Ok,
            took: None,
            findings,
            problem: None,
            remedy: None,
        }
    }

    pub(super) fn with_problem(self, status: Status, problem: String, remedy: String) -> Self {
        Self { status, problem: Some(problem), remedy: Some(remedy), ..self }
    }
}

pub(super) struct Report {
    is_json: bool,
    checks: Vec<Check>,
}

impl Report {
    pub(super) fn new(is_json: bool) -> Self {
        Self { is_json, checks: Vec::new() }
    }

    pub(super) fn add(&mut self, check: Check) {
        // A reader that has stopped early must not change the verdict.
        let _ = if self.is_json { print_json(&check) } else { self.print_text(&check) };
        self.checks.push(check);
    }

    fn print_text(&self, check: &Check) -> Result<()> {
        if self.checks.last().is_none_or(|last| last.subject != check.subject) {
            say(Style::new().bold().apply_to(escaped(&check.subject)))?;
        }
        let status = match check.status {
            Status::Ok => Style::new().green().apply_to("ok    "),
            Status::Warning => Style::new().yellow().apply_to("warn  "),
            Status::Broken => Style::new().red().bold().apply_to("BROKEN"),
        };
        let took = check.took.map_or_else(String::new, |took| format!("{:.1} ms", millis(took)));
        let mut lines = Vec::from_iter(check.problem.iter().chain(&check.findings).cloned());
        // The remedy for what is broken stands in the verdict.
        if let (Status::Warning, Some(remedy)) = (check.status, &check.remedy) {
            lines.push(format!("remedy: {remedy}"));
        }
        let first = escaped(lines.first().map_or("", String::as_str));
        say(format!("  {status} {:<8} {took:>10}  {first}", check.step).trim_end())?;
        for line in lines.iter().skip(1) {
            say(format!("{:30}{}", "", escaped(line)))?;
        }
        Ok(())
    }

    /// Names the first broken step, since the others often follow from it.
    pub(super) fn finish(self) -> Result<()> {
        let mut broken = self.checks.iter().filter(|check| check.status == Status::Broken);
        let Some(first) = broken.next() else {
            if !self.is_json {
                let _ = say("nothing is broken");
            }
            return Ok(());
        };
        let others = match broken.count() {
            0 => String::new(),
            count => format!(" (the first of {} broken steps)", count + 1),
        };
        Err(Failure::Failed(format!(
            "{}, {}{others}: {}. Remedy: {}",
            first.subject,
            first.step,
            first.problem.as_deref().unwrap_or_default(),
            first.remedy.as_deref().unwrap_or_default()
        )))
    }
}

fn print_json(check: &Check) -> Result<()> {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Warning => "warning",
        Status::Broken => "broken",
    };
    crate::table::say_json(&json!({
        "subject": check.subject, "step": check.step, "status": status, "ms": check.took.map(millis),
        "findings": check.findings, "problem": check.problem, "remedy": check.remedy,
    }))
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
