//! Logins that depend on the environment. The command runs in an empty one, in which every service that
//! it could ask for credentials is a mock on loopback.

mod aws;
mod google;
mod settings;

use std::path::Path;
use std::process::Command;

use protocol_tests::mocks::{TokenSink, WebRequest, WebServer};
use tempfile::TempDir;

struct Machine {
    home: TempDir,
    broker: TokenSink,
    web: WebServer,
}

impl Machine {
    fn new(respond: impl Fn(&WebRequest) -> (u16, String) + Send + Sync + 'static) -> Self {
        Self {
            home: tempfile::tempdir().unwrap(),
            broker: TokenSink::start(),
            web: WebServer::start(None, respond),
        }
    }

    /// Gives its path. In the text, `WEB` stands for the mock's URL.
    fn write(&self, name: &str, text: &str) -> String {
        let path = self.home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text.replace("WEB", &self.web.url)).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// The token that reached the broker, or else the error. Every secret has `hush` in it, and the
    /// most detailed log must show none.
    fn log_in(&self, settings: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let file = self
            .write("client.properties", &format!("security.protocol=SASL_PLAINTEXT\n{settings}"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
        command.args(["metadata", "-b", &self.broker.address, "-F", &file]).env_clear();
        command.env("HOME", self.home.path()).env("RUST_LOG", "trace").env("PATH", "/usr/bin:/bin");
        command.env("AWS_ENDPOINT_URL", &self.web.url).env("AWS_ENDPOINT_URL_STS", &self.web.url);
        command
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.web.url)
            .env("GCE_METADATA_HOST", &self.web.address);
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(!log.contains("hush") && !log.contains("panicked"), "{log}");
        self.broker.take_token().ok_or_else(|| log.lines().last().unwrap_or_default().to_owned())
    }
}

/// Makes `key.pem`, which is RSA, and a certificate for it and the host `idp.test` in `identity.pem`.
fn make_keys(directory: &Path) {
    let script = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem -subj /CN=idp \
                  -addext subjectAltName=DNS:idp.test,IP:127.0.0.1 && cat key.pem ca.pem >identity.pem";
    let output = Command::new("sh").args(["-c", script]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn json(bytes: &[u8]) -> serde_json::Value {
    serde_json::from_slice(bytes).unwrap()
}
