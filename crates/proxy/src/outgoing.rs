//! Reading from the sandbox. Whether bytes may leave it is asked once they have been read.

use std::{
    io::{self, Read},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, ReadBuf};

use super::{Inside, Proxy};

pub struct Outgoing<R> {
    from: R,
    inside: Arc<dyn Inside>,
}

impl Proxy {
    pub(super) fn outgoing<R>(&self, from: R) -> Outgoing<R> {
        Outgoing { from, inside: Arc::clone(&self.inside) }
    }
}

impl<R> Outgoing<R> {
    fn check(&self) -> io::Result<()> {
        self.inside.may_send().then_some(()).ok_or(io::ErrorKind::PermissionDenied.into())
    }
}

impl<R: Read> Read for Outgoing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.from.read(buffer)?;
        self.check().map(|()| length)
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Outgoing<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        ready!(Pin::new(&mut self.from).poll_read(context, buffer))?;
        // Each connection has a runtime of its own, so waiting here holds up no other.
        Poll::Ready(self.check().inspect_err(|_| buffer.set_filled(filled)))
    }
}
