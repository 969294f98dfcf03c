//! Reading a request's body before it is sent.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
    pin::Pin,
    task::{Context, Poll},
};

use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::body::{self, Bytes, Frame};

pub type Body = BoxBody<Bytes, io::Error>;

const MOST_IN_MEMORY: usize = 8 << 20;

pub fn boxed<B>(body: B) -> Body
where
    B: body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + Sync + 'static,
{
    body.map_err(io::Error::other).boxed()
}

pub async fn in_memory(body: Body) -> io::Result<Bytes> {
    copy(body, Vec::new(), MOST_IN_MEMORY).await.map(Bytes::from)
}

/// Into a file with no name, in `folder`.
pub async fn on_disk(body: Body, folder: &Path) -> io::Result<File> {
    copy(body, tempfile::tempfile_in(folder)?, crate::push::MOST_BYTES).await
}

async fn copy<W: Write>(mut body: Body, mut to: W, limit: usize) -> io::Result<W> {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        length += chunk.len();
        if length > limit {
            return Err(io::Error::other(format!(
                "its body is over the limit of {} MiB",
                limit >> 20
            )));
        }
        to.write_all(&chunk)?;
    }
    Ok(to)
}

pub struct FileBody {
    pub file: File,
    pub offset: u64,
}

impl body::Body for FileBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut chunk = vec![0; 64 << 10];
        let length = self.file.read_at(&mut chunk, self.offset)?;
        self.offset += length as u64;
        chunk.truncate(length);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(chunk.into()))))
    }
}
