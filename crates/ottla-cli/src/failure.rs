//! How the command ends when it does not succeed.

use std::io::{self, Write};
use std::process::ExitCode;

use ottla::ErrorKind;

use crate::terminal::escaped;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    Usage(String),
    Failed(String),
    /// Whoever read the output has had enough, as `head` does. That is no error.
    OutputClosed,
}

impl Failure {
    pub(crate) fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::OutputClosed => return ExitCode::SUCCESS,
            Self::Failed(message) => (1, message),
            Self::Usage(message) => (2, message),
        };
        let _ = writeln!(io::stderr(), "ottla: {}", escaped(&message));
        status.into()
    }
}

impl From<ottla::Error> for Failure {
    fn from(error: ottla::Error) -> Self {
        match (error.kind(), error.partition()) {
            (ErrorKind::InvalidInput, _) => Self::Usage(error.to_string()),
            (ErrorKind::PositionLost, Some(name)) => Self::Failed(format!(
                "{error}; `ottla topics offsets -t {}` shows where the log starts and ends",
                name.topic()
            )),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Self::Failed(error.to_string()),
        }
    }
}
