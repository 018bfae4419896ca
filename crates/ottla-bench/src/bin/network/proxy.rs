//! The proxy that the brokers advertise.
//!
//! One cluster serves many links at once: a connection's first request carries its `client.id`,
//! which names the link that it belongs to.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;

use crate::link::{Direction, SEGMENT, Shape};
use crate::traffic::{ConnectionMeter, Traffic, frames};

/// What the kernel may hold on each of the proxy's sockets. Left alone, it grows to megabytes.
const SOCKET_BUFFER: u32 = 64 << 10;

type Links = Arc<Mutex<BTreeMap<String, Arc<Link>>>>;

/// The path between some clients and all brokers.
pub struct Link {
    /// What a client must call itself to be put on this link.
    pub client_id: String,
    shape: Shape,
    to_broker: Direction,
    to_client: Direction,
    traffic: Mutex<Traffic>,
}

impl Link {
    /// What has crossed since the last call.
    pub fn take_traffic(&self) -> Traffic {
        self.traffic.lock().unwrap().take()
    }
}

/// A port for each broker.
pub struct Proxy {
    pub addresses: Vec<SocketAddr>,
    links: Links,
    acceptors: Mutex<BTreeMap<i32, JoinHandle<()>>>,
}

impl Proxy {
    /// Opens a port for a broker to advertise.
    pub fn listen() -> TcpListener {
        let socket = modest_socket().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        socket.listen(1024).unwrap()
    }

    /// Connects each listener to its broker. Both are in the order of the brokers' ids.
    pub fn start(listeners: Vec<TcpListener>, upstreams: &[SocketAddr]) -> Self {
        let addresses = listeners.iter().map(|listener| listener.local_addr().unwrap()).collect();
        let links = Links::default();
        let mut acceptors = BTreeMap::new();
        for (broker, (listener, &upstream)) in (1..).zip(listeners.into_iter().zip(upstreams)) {
            acceptors.insert(broker, tokio::spawn(accept(listener, upstream, links.clone())));
        }
        Self { addresses, links, acceptors: Mutex::new(acceptors) }
    }

    pub fn new_link(&self, shape: Shape) -> Arc<Link> {
        let mut links = self.links.lock().unwrap();
        let link = Arc::new(Link {
            client_id: format!("link-{:04}", links.len()),
            shape,
            to_broker: Direction::new(shape),
            to_client: Direction::new(shape),
            traffic: Mutex::default(),
        });
        links.insert(link.client_id.clone(), link.clone());
        link
    }

    /// Refuses connections to a broker from now on, as its own port does once it is dead. The
    /// socket that it gives keeps anything else from taking the port.
    pub async fn refuse(&self, broker: i32) -> TcpSocket {
        let acceptor = self.acceptors.lock().unwrap().remove(&broker).unwrap();
        acceptor.abort();
        let _ = acceptor.await;
        let placeholder = modest_socket().unwrap();
        placeholder.bind(self.addresses[broker as usize - 1]).unwrap();
        placeholder
    }
}

/// A socket that buffers about as much as one on a real network.
fn modest_socket() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    socket.set_send_buffer_size(SOCKET_BUFFER)?;
    // The peer's kernel sizes its send buffer in segments, which on loopback are 64 KB each.
    SockRef::from(&socket).set_tcp_mss(SEGMENT as u32)?;
    Ok(socket)
}

async fn accept(listener: TcpListener, upstream: SocketAddr, links: Links) {
    loop {
        let (client, _) = listener.accept().await.unwrap();
        tokio::spawn(serve(client, upstream, links.clone()));
    }
}

async fn serve(mut client: TcpStream, upstream: SocketAddr, links: Links) -> io::Result<()> {
    // A request begins with its length, API key, version and correlation id, and then its client id.
    let mut start = [0; 14];
    client.read_exact(&mut start).await?;
    let mut client_id = vec![0; u16::from_be_bytes([start[12], start[13]]).into()];
    client.read_exact(&mut client_id).await?;
    let link = links.lock().unwrap().get(&*String::from_utf8_lossy(&client_id)).cloned();
    let link = link.ok_or(io::ErrorKind::NotFound)?;
    let meter = ConnectionMeter::open(&link.traffic);

    // The TCP handshake, which on loopback took no time.
    tokio::time::sleep(link.shape.round_trip()).await;
    let mut broker = modest_socket()?.connect(upstream).await?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_broker, to_broker) = broker.split();
    let from_client = start.chain(&client_id[..]).chain(from_client);
    let requests = frames(|size, head| meter.on_request(size, head));
    let responses = frames(|size, head| meter.on_response(size, head));
    tokio::select! {
        biased;
        ended = link.to_broker.carry(from_client, to_broker, requests) => ended,
        ended = link.to_client.carry(from_broker, to_client, responses) => ended,
    }
}
