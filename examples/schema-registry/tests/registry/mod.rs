//! A mock of Schema Registry on loopback, over HTTPS. It has the example's two schemas, under the
//! ids that the fixtures carry, and needs a login.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_example::{avro, protobuf, registry};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub const LOGIN: (&str, &str) = ("key", "secret");
const AUTHORIZATION: &str = "Basic a2V5OnNlY3JldA==";

/// Id, subject, type and text.
const SCHEMAS: [(u32, &str, &str, &str); 2] = [
    (1, "orders-value", "AVRO", avro::SCHEMA),
    (2, "payments-value", "PROTOBUF", protobuf::SCHEMA),
];

/// It serves until the test's runtime ends.
pub struct MockRegistry {
    pub url: String,
    directory: TempDir,
}

impl MockRegistry {
    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
            -subj /CN=registry -addext subjectAltName=IP:127.0.0.1 \
            -addext basicConstraints=CA:FALSE -keyout key.pem -out certificate.pem";
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split_whitespace()).current_dir(&directory);
        let output = openssl.output().expect("these tests need the openssl command");
        assert!(output.status.success(), "{output:?}");

        let certificate = CertificateDer::from_pem_file(directory.path().join("certificate.pem"));
        let key = PrivateKeyDer::from_pem_file(directory.path().join("key.pem"));
        let config =
            ServerConfig::builder_with_provider(rustls_graviola::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![certificate.unwrap()], key.unwrap())
                .unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(config));

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(acceptor.clone(), socket));
            }
        });
        Self { url, directory }
    }

    pub fn certificate(&self) -> PathBuf {
        self.directory.path().join("certificate.pem")
    }

    /// An HTTP client that trusts this registry alone.
    pub fn http(&self) -> reqwest::ClientBuilder {
        let pem = std::fs::read(self.certificate()).unwrap();
        let certificate = reqwest::Certificate::from_pem(&pem).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([certificate])
    }

    pub fn settings(&self) -> SrSettings {
        registry(&self.url, Some(LOGIN), self.http()).unwrap()
    }
}

/// Serves one request, and closes the connection.
async fn serve(acceptor: TlsAcceptor, socket: TcpStream) -> io::Result<()> {
    let mut stream = BufReader::new(acceptor.accept(socket).await?);
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await?;

    let (status, body) = if header("authorization: ") == Some(AUTHORIZATION) {
        respond(&head, &body)
    } else {
        (401, json!({ "error_code": 401, "message": "Unauthorized" }))
    };
    let body = body.to_string();
    let length = body.len();
    let response = format!(
        "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    );
    stream.write_all(response.as_bytes()).await?;
    stream.shutdown().await
}

fn respond(head: &str, body: &[u8]) -> (u16, Value) {
    for (id, subject, schema_type, text) in SCHEMAS {
        let schema = json!({ "schemaType": schema_type, "schema": text });
        if head.starts_with(&format!("GET /schemas/ids/{id}?")) {
            return (200, schema);
        }
        if head.starts_with(&format!("POST /subjects/{subject}/versions ")) {
            if serde_json::from_slice::<Value>(body).unwrap() == schema {
                return (200, json!({ "id": id }));
            }
            return (409, json!({ "error_code": 409, "message": "Incompatible schema" }));
        }
    }
    (404, json!({ "error_code": 40403, "message": "Schema not found" }))
}
