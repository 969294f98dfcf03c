//! Relaying a WebSocket, with credentials taken out of what the server sends.

use std::io;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};

use super::scrub::Scrubber;

pub async fn relay([client, server]: [OnUpgrade; 2], scrubber: Scrubber) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let (mut from_client, to_client) = tokio::io::split(TokioIo::new(client));
    let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(drop),
        copied = copy_frames(BufReader::new(from_server), BufWriter::new(to_client), scrubber) => copied,
    }
}

/// A server's frames are not masked, and with no extension they are not compressed. Each is passed
/// on whole, since the client may be waiting for it.
async fn copy_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
) -> io::Result<()> {
    let mut start = [0; 2];
    while from.read_exact(&mut start).await.is_ok() {
        let [_, short] = start;
        let mut long = match short {
            ..126 => Vec::new(),
            126 => vec![0; 2],
            127 => vec![0; 8],
            _ => return Err(io::Error::other("the server masked a frame")),
        };
        from.read_exact(&mut long).await?;
        let length = long.iter().fold(0, |length, byte| length << 8 | u64::from(*byte));
        let mut payload = (&mut from).take(if long.is_empty() { short.into() } else { length });
        to.write_all(&[&start[..], &long].concat()).await?;
        let mut chunk = Vec::with_capacity(16 << 10);
        while payload.read_buf(&mut chunk).await? > 0 {
            to.write_all(&scrubber.push(&chunk)).await?;
            chunk.clear();
        }
        to.write_all(&scrubber.finish()).await?;
        to.flush().await?;
    }
    to.shutdown().await
}
