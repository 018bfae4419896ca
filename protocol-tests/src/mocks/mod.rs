//! Stand-ins on loopback for the services that logins need. Each lasts as long as the process.

mod proxy;
mod token_sink;
mod web;

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub use proxy::Proxy;
pub use token_sink::TokenSink;
pub use web::{WebRequest, WebServer, jwt_part};

/// Serves each connection on a thread of its own, and gives the `host:port`.
fn listen(serve: impl Fn(TcpStream) -> std::io::Result<()> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let serve = Arc::new(serve);
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(socket));
        }
    });
    address
}
