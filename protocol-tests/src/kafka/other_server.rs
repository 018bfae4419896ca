//! The harness over a server that is not Kafka but speaks its protocol, for `just test-servers`.
//!
//! Each scenario runs the command in `OTHER_SERVER` anew. The command starts three brokers on
//! loopback, with the ids 1 to 3, and prints their addresses on one line. It then reads orders, one
//! to a line, and replies to each with `ok` or with the reason why it cannot be done:
//!
//! ```text
//! create-topic NAME PARTITIONS [SETTING=VALUE]...
//! delete-topic NAME
//! set-group NAME [SETTING=VALUE]...
//! ```

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use ottla::{Dialer, TcpDialer};
use parking_lot::Mutex;

use super::Process;
use crate::Harness;

const NO_FAULTS: &str =
    "this scenario needs control of the brokers, which only Kafka's harness has";

/// A running server. Dropping it ends its process.
pub(super) struct OtherServer {
    addresses: Vec<String>,
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
    _process: Process,
}

impl OtherServer {
    /// Starts the server that the environment names, if it names one.
    pub(super) fn start_if_chosen() -> Option<Self> {
        let command = std::env::var("OTHER_SERVER").ok()?;
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("exec {command}"));
        let mut process = Process::spawn(shell.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let orders = process.0.stdin.take().unwrap();
        let mut replies = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let addresses = replies.next().expect("the server has not started").unwrap();
        Some(Self {
            addresses: addresses.split(',').map(str::to_owned).collect(),
            pipes: Mutex::new((orders, replies)),
            _process: process,
        })
    }
}

impl Harness for OtherServer {
    fn seeds(&self) -> Vec<String> {
        self.addresses.clone()
    }

    fn dialer(&self) -> Arc<dyn Dialer> {
        Arc::new(TcpDialer::new())
    }

    fn is_simulated(&self) -> bool {
        false
    }

    fn arrange(&self, order: &str, settings: &[(&str, &str)]) -> bool {
        let mut line = order.to_owned();
        for (name, value) in settings {
            line += &format!(" {name}={value}");
        }
        let (orders, replies) = &mut *self.pipes.lock();
        writeln!(orders, "{line}").unwrap();
        let reply = replies.next().expect("the server has ended").unwrap();
        assert!(reply == "ok", "the server refuses `{line}`: {reply}");
        true
    }

    fn kill(&self, _: i32) {
        panic!("{NO_FAULTS}");
    }

    fn freeze(&self, _: i32) {
        panic!("{NO_FAULTS}");
    }

    fn relocate(&self) {
        panic!("{NO_FAULTS}");
    }

    fn stranger(&self) -> BoxFuture<'_, Arc<dyn Harness>> {
        panic!("{NO_FAULTS}");
    }

    fn revive<'a>(&'a self, _: &'a [i32]) -> BoxFuture<'a, ()> {
        panic!("{NO_FAULTS}");
    }
}
