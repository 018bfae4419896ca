//! A mock of Schema Registry on loopback. It serves until the tests end.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub(super) struct Registry {
    pub(super) url: String,
    pub(super) state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    /// The body for each path.
    pub(super) bodies: HashMap<String, String>,
    /// The `Authorization` that each request must have, if any.
    pub(super) login: Option<&'static str>,
    /// How many more requests get a 503.
    pub(super) outages: usize,
    /// The method and path of each request so far.
    pub(super) requests: Vec<String>,
}

impl Registry {
    pub(super) fn start() -> Self {
        Self::listen(None)
    }

    /// It leaves its certificate in `directory`, as `certificate.pem`.
    pub(super) fn start_with_tls(directory: &Path) -> Self {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
            -subj /CN=registry -addext subjectAltName=IP:127.0.0.1 \
            -addext basicConstraints=CA:FALSE -keyout key.pem -out certificate.pem";
        let mut openssl = Command::new("openssl");
        let output = openssl.args(arguments.split_whitespace()).current_dir(directory).output();
        assert!(output.expect("this test needs the openssl command").status.success());
        let certificate = CertificateDer::from_pem_file(directory.join("certificate.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(directory.join("key.pem")).unwrap();
        let config =
            ServerConfig::builder_with_provider(rustls_graviola::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![certificate], key);
        Self::listen(Some(Arc::new(config.unwrap())))
    }

    fn listen(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(connection) => serve(StreamOwned::new(connection, socket), &shared),
                    None => serve(socket, &shared),
                };
            }
        });
        Self { url, state }
    }

    /// Makes a schema the latest version of `subject`, which is given as it is in a path. The
    /// version is the id. Each reference is a name, a subject and a version.
    pub(super) fn add(
        &self,
        id: u32,
        subject: &str,
        schema_type: &str,
        text: &str,
        references: &[(&str, &str, u32)],
    ) {
        let references = references.iter().map(
            |(name, subject, version)| json!({ "name": name, "subject": subject, "version": version }),
        );
        let mut body =
            json!({ "id": id, "schema": text, "references": Value::from_iter(references) });
        if schema_type != "AVRO" {
            body["schemaType"] = schema_type.into();
        }
        for path in [
            format!("/schemas/ids/{id}"),
            format!("/subjects/{subject}/versions/{id}"),
            format!("/subjects/{subject}/versions/latest"),
        ] {
            self.state.lock().bodies.insert(path, body.to_string());
        }
    }
}

/// Serves one request.
fn serve(mut stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut head = String::new();
    let mut reader = BufReader::new(&mut stream);
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let (status, body) = state.lock().respond(&head);
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    )?;
    stream.flush()
}

impl State {
    fn respond(&mut self, head: &str) -> (u16, String) {
        let request = head.split(" HTTP/").next().unwrap();
        self.requests.push(request.to_owned());
        let error =
            |code: u32, message| json!({ "error_code": code, "message": message }).to_string();
        if self.outages > 0 {
            self.outages -= 1;
            return (503, error(50301, "busy \x1b[2J"));
        }
        if head.lines().find_map(|line| line.strip_prefix("authorization: ")) != self.login {
            return (401, error(401, "Unauthorized"));
        }
        match self.bodies.get(request.trim_start_matches("GET ")) {
            Some(body) => (200, body.clone()),
            None => (404, error(40403, "Not found")),
        }
    }
}
