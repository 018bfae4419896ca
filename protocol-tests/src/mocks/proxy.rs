//! An HTTP proxy that leads every tunnel to one server, whatever host is asked for.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;

use parking_lot::Mutex;

use super::WebRequest;

/// The running proxy. It wants the user `pat` and the password `hush hush`.
pub struct Proxy {
    /// Its `host:port`.
    pub address: String,
    tunnels: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// `server` is a `host:port`.
    pub fn to(server: &str) -> Self {
        let server = server.to_owned();
        let tunnels = Arc::<Mutex<Vec<String>>>::default();
        let opened = tunnels.clone();
        let address = super::listen(move |mut client| {
            let mut from_client = BufReader::new(client.try_clone()?);
            let request = WebRequest::read(&mut from_client)?;
            if request.header("proxy-authorization") != "Basic cGF0Omh1c2ggaHVzaA==" {
                return client.write_all(b"HTTP/1.1 407 X\r\ncontent-length: 0\r\n\r\n");
            }
            opened.lock().push(request.line);
            let mut server = TcpStream::connect(&server)?;
            let mut to_server = server.try_clone()?;
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
            std::thread::spawn(move || io::copy(&mut from_client, &mut to_server));
            io::copy(&mut server, &mut client)?;
            client.shutdown(std::net::Shutdown::Both)
        });
        Self { address, tunnels }
    }

    /// Its URL, with the user and the password.
    pub fn url(&self) -> String {
        format!("http://pat:hush%20hush@{}", self.address)
    }

    /// The request lines of the tunnels that were opened since the last call.
    pub fn take_tunnels(&self) -> Vec<String> {
        std::mem::take(&mut self.tunnels.lock())
    }
}
