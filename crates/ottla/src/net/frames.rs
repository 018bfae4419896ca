//! Reading and writing frames. Both keep their progress in themselves, so their futures can be
//! dropped at any point.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use ottla_wire::frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::{closed_by_peer, socket_error};
use crate::error::{Error, Result};
use crate::runtime::BufferPool;

/// Small responses take one system call. Larger reads pass this buffer by.
const READ_AHEAD: usize = 4 << 10;
const MAX_SLICES: usize = 256;

pub(crate) struct FrameReader<R> {
    socket: BufReader<R>,
    buffers: Arc<BufferPool>,
    limit: usize,
    prefix: Vec<u8>,
    frame: Vec<u8>,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub(crate) fn new(socket: R, buffers: Arc<BufferPool>, limit: usize) -> Self {
        let socket = BufReader::with_capacity(READ_AHEAD, socket);
        Self { socket, buffers, limit, prefix: Vec::with_capacity(4), frame: Vec::new() }
    }

    /// The next frame, less its length. `on_bytes` hears of each piece as it arrives.
    pub(crate) async fn next(&mut self, mut on_bytes: impl FnMut(usize)) -> Result<Bytes> {
        fill(&mut self.socket, &mut self.prefix, 4, &mut on_bytes).await?;
        let prefix = std::array::from_fn(|index| self.prefix[index]);
        let len = frame::length(prefix, self.limit).map_err(Error::wire)?;
        if self.frame.capacity() == 0 {
            self.frame = self.buffers.take(len);
        }
        fill(&mut self.socket, &mut self.frame, len, &mut on_bytes).await?;
        self.prefix.clear();
        Ok(self.buffers.share(std::mem::take(&mut self.frame)))
    }
}

async fn fill(
    socket: &mut (impl AsyncRead + Unpin),
    buffer: &mut Vec<u8>,
    len: usize,
    on_bytes: &mut impl FnMut(usize),
) -> Result<()> {
    while let missing @ 1.. = len - buffer.len() {
        match socket.read_buf(&mut (&mut *buffer).limit(missing)).await.map_err(socket_error)? {
            0 => return Err(closed_by_peer()),
            bytes => on_bytes(bytes),
        }
    }
    Ok(())
}

pub(super) struct FrameWriter<W> {
    socket: W,
    queue: VecDeque<Bytes>,
    queued: u64,
    flushed: u64,
}

impl<W> FrameWriter<W> {
    pub(super) fn new(socket: W) -> Self {
        Self { socket, queue: VecDeque::new(), queued: 0, flushed: 0 }
    }

    /// Queues a frame, and gives its place in the stream.
    pub(super) fn push(&mut self, buffers: Vec<Bytes>) -> Range<u64> {
        let start = self.queued;
        self.queued += buffers.iter().map(|buffer| buffer.len() as u64).sum::<u64>();
        self.queue.extend(buffers);
        start..self.queued
    }

    pub(super) fn has_work(&self) -> bool {
        self.flushed < self.queued
    }

    /// How many bytes have left any buffer of the socket's own.
    pub(super) fn flushed(&self) -> u64 {
        self.flushed
    }
}

impl<W: AsyncWrite + Unpin> FrameWriter<W> {
    /// Writes what the socket will take, adding it to `written`, and flushes it.
    pub(super) async fn write_some(&mut self, written: &mut u64) -> Result<()> {
        if *written == self.flushed {
            let slices: Vec<_> =
                self.queue.iter().take(MAX_SLICES).map(|bytes| IoSlice::new(bytes)).collect();
            let mut len = match self.socket.write_vectored(&slices).await.map_err(socket_error)? {
                0 => return Err(socket_error(io::ErrorKind::WriteZero.into())),
                len => len,
            };
            *written += len as u64;
            while let Some(done) = self.queue.pop_front_if(|front| front.len() <= len) {
                len -= done.len();
            }
            if let Some(front) = self.queue.front_mut() {
                front.advance(len);
            }
        }
        self.socket.flush().await.map_err(socket_error)?;
        self.flushed = *written;
        Ok(())
    }
}
