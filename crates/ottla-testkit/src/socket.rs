//! Reading requests from a connection.

use std::io;

use bytes::Bytes;
use ottla_wire::frame::{self, Incoming};
use tokio::io::{AsyncRead, AsyncReadExt};

/// A broker's default for `socket.request.max.bytes`.
const MAX_REQUEST: usize = 100 << 20;

pub(crate) async fn read_request(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Incoming> {
    let prefix = socket.read_u32().await?.to_be_bytes();
    let mut frame = vec![0; frame::length(prefix, MAX_REQUEST).map_err(io::Error::other)?];
    socket.read_exact(&mut frame).await?;
    Incoming::parse(&Bytes::from(frame)).map_err(io::Error::other)
}
