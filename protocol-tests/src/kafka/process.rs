//! Child processes that cannot outlive the tests.
//!
//! A static is never dropped, and a test binary may itself be killed. So a small shell, in a
//! process group of its own, reads the list of live children from a pipe, and when that pipe
//! closes it kills them and removes their files.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

const REAPER: &str = r#"while read -r line; do pids=$line; done
[ -z "$pids" ] || kill -9 $pids
for try in 1 2 3; do rm -rf "$0" && break; sleep 1; done"#;

struct Reaper {
    directory: PathBuf,
    state: Mutex<(ChildStdin, BTreeSet<u32>)>,
}

#[expect(clippy::zombie_processes, reason = "it has to outlive this process")]
static REAPER_PROCESS: LazyLock<Reaper> = LazyLock::new(|| {
    let directory = tempfile::Builder::new().prefix("ottla-kafka-").tempdir().unwrap().keep();
    let mut shell = Command::new("sh");
    shell.args(["-c", REAPER]).arg(&directory).process_group(0);
    let mut shell =
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    Reaper { directory, state: Mutex::new((shell.stdin.take().unwrap(), BTreeSet::new())) }
});

impl Reaper {
    fn update(&self, change: impl FnOnce(&mut BTreeSet<u32>) -> bool) {
        let (pipe, pids) = &mut *self.state.lock();
        change(pids);
        writeln!(pipe, "{}", pids.iter().map(u32::to_string).collect::<Vec<_>>().join(" "))
            .unwrap();
    }
}

/// A directory that is removed when this process ends.
pub(super) fn scratch() -> &'static Path {
    &REAPER_PROCESS.directory
}

/// A child that is killed when this is dropped, or when this process ends.
pub struct Process(pub Child);

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        REAPER_PROCESS.update(|pids| pids.insert(child.id()));
        Self(child)
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.0), signal).unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        REAPER_PROCESS.update(|pids| pids.remove(&self.0.id()));
        let _ = self.0.wait();
    }
}
