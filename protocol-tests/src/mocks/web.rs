//! An HTTP server whose responses a test decides.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// What a client has sent.
#[derive(Debug, Clone)]
pub struct WebRequest {
    /// The method and the target, as in `GET /path?query`.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// The body.
    pub body: String,
}

impl WebRequest {
    pub(super) fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = stream.by_ref().lines();
        let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??.replace(" HTTP/1.1", "");
        let mut headers = BTreeMap::new();
        while let Some((name, value)) =
            lines.next().transpose()?.unwrap_or_default().split_once(": ")
        {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        let len = headers.get("content-length").map_or(0, |len| len.parse().unwrap());
        let mut body = String::new();
        stream.take(len).read_to_string(&mut body)?;
        Ok(Self { line, headers, body })
    }

    /// The fields of the form in its body.
    pub fn form(&self) -> BTreeMap<String, String> {
        form_urlencoded::parse(self.body.as_bytes()).into_owned().collect()
    }

    /// It is empty if there is no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// The running server.
pub struct WebServer {
    /// Its `host:port`.
    pub address: String,
    /// The same, with its scheme in front.
    pub url: String,
    requests: Arc<Mutex<Vec<WebRequest>>>,
}

impl WebServer {
    /// `respond` gives a status and a body. With `identity`, which is the path of a PEM file that has a
    /// certificate and its key, it speaks HTTPS.
    pub fn start(
        identity: Option<&str>,
        respond: impl Fn(&WebRequest) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        let tls = identity.map(tls_config);
        let scheme = if tls.is_some() { "https" } else { "http" };
        let requests = Arc::<Mutex<Vec<WebRequest>>>::default();
        let seen = requests.clone();
        let address = super::listen(move |socket| {
            let respond = |request: WebRequest| {
                seen.lock().push(request.clone());
                respond(&request)
            };
            match &tls {
                Some(tls) => serve(
                    StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket),
                    respond,
                ),
                None => serve(socket, respond),
            }
        });
        Self { url: format!("{scheme}://{address}"), address, requests }
    }

    /// Those since the last call.
    pub fn take_requests(&self) -> Vec<WebRequest> {
        std::mem::take(&mut self.requests.lock())
    }
}

fn serve(
    stream: impl Read + Write,
    respond: impl Fn(WebRequest) -> (u16, String),
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let (status, body) = respond(WebRequest::read(&mut stream)?);
    // AWS's instance metadata service has the second header.
    let head = "connection: close\r\nx-aws-ec2-metadata-token-ttl-seconds: 21600\r\ntransfer-encoding: chunked";
    let response =
        format!("HTTP/1.1 {status} X\r\n{head}\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    stream.get_mut().write_all(response.as_bytes())?;
    stream.get_mut().flush()
}

fn tls_config(path: &str) -> Arc<ServerConfig> {
    let chain = vec![CertificateDer::from_pem_file(path).unwrap()];
    let builder = ServerConfig::builder_with_provider(rustls_graviola::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(builder.with_single_cert(chain, PrivateKeyDer::from_pem_file(path).unwrap()).unwrap())
}

/// One of the parts between a token's dots, decoded.
pub fn jwt_part(token: &str, index: usize) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(index).unwrap()).unwrap()
}
