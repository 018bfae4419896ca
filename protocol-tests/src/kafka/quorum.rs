//! Two controllers of the pinned release whose quorum can change (KIP-853), and no broker.

use std::fs;
use std::process::Stdio;

use super::Process;
use super::cluster::free_ports;
use super::java::jvm;
use super::process::scratch;

/// Controller 1 is the only voter, and controller 2 observes. Dropping it ends them.
pub struct Quorum {
    /// Each one's `host:port`.
    pub addresses: Vec<String>,
    /// Each one's process.
    pub processes: Vec<Process>,
}

impl Quorum {
    /// It does not wait for them to listen.
    pub fn start() -> Self {
        let addresses =
            Vec::from_iter(free_ports(2).iter().map(|port| format!("127.0.0.1:{port}")));
        let start = |(id, role): (usize, &str)| {
            let directory = tempfile::tempdir_in(scratch()).unwrap().keep();
            let file = directory.join("node.properties");
            let settings = format!(
                "process.roles=controller\nnode.id={id}\nlisteners=CONTROLLER://{}\ncontroller.listener.names=CONTROLLER\n\
                 controller.quorum.bootstrap.servers={}\nlog.dirs={}/data\n",
                addresses[id - 1],
                addresses[0],
                directory.display()
            );
            fs::write(&file, settings).unwrap();
            let mut format = jvm();
            format.args([
                "kafka.tools.StorageTool",
                "format",
                "-t",
                "ottla0123456789abcdefA",
                role,
                "-c",
            ]);
            let output = format.arg(&file).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Process::spawn(
                jvm().arg("kafka.Kafka").arg(&file).stdout(Stdio::null()).stderr(Stdio::null()),
            )
        };
        let processes = [(1, "--standalone"), (2, "--no-initial-controllers")].map(start).into();
        Self { addresses, processes }
    }
}
