//! Taking credentials out of what a server sends back.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use hyper::{
    HeaderMap,
    body::{Body, Bytes, Frame, Incoming},
    header::HeaderValue,
};
use memchr::memmem;

/// Overwrites each of some texts in a stream, so that lengths stay right.
pub struct Scrubber {
    texts: Vec<String>,
    /// The end of the stream so far, if it may be the start of one of them.
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(texts: Vec<String>) -> Self {
        Self { texts, held: Vec::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.texts.is_empty()
    }

    /// Gives what can be passed on by now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut bytes = self.finish();
        bytes.extend_from_slice(chunk);
        self.overwrite(&mut bytes);
        let overlap = |text: &String| {
            let starts = (1..text.len()).filter_map(|length| text.as_bytes().get(..length));
            starts.filter(|start| bytes.ends_with(start)).map(<[u8]>::len).next_back()
        };
        let held = self.texts.iter().filter_map(overlap).max().unwrap_or(0);
        self.held = bytes.split_off(bytes.len() - held);
        bytes
    }

    /// Gives the rest.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    pub fn clean(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            self.overwrite(&mut bytes);
            *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static(""));
        }
    }

    fn overwrite(&self, bytes: &mut [u8]) {
        for text in &self.texts {
            for start in Vec::from_iter(memmem::find_iter(bytes, text)) {
                bytes.iter_mut().skip(start).take(text.len()).for_each(|byte| *byte = b'*');
            }
        }
    }
}

pub struct Scrubbed {
    body: Incoming,
    scrubber: Scrubber,
    /// They wait until what was held has gone out.
    trailers: Option<HeaderMap>,
}

impl Scrubbed {
    pub fn new(body: Incoming, scrubber: Scrubber) -> Self {
        Self { body, scrubber, trailers: None }
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, scrubber, trailers } = self.get_mut();
        while trailers.is_none() {
            let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(context)?) else { break };
            match frame.into_data() {
                Ok(data) if scrubber.is_idle() => return Poll::Ready(Some(Ok(Frame::data(data)))),
                Ok(data) => return Poll::Ready(Some(Ok(Frame::data(scrubber.push(&data).into())))),
                Err(frame) => *trailers = frame.into_trailers().ok(),
            }
        }
        let rest = Some(scrubber.finish()).filter(|rest| !rest.is_empty());
        let last = rest.map(|rest| Frame::data(rest.into())).or_else(|| {
            let mut trailers = trailers.take()?;
            scrubber.clean(&mut trailers);
            Some(Frame::trailers(trailers))
        });
        Poll::Ready(last.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.scrubber.held.is_empty() && self.trailers.is_none()
    }
}

#[test]
fn a_value_is_overwritten_wherever_the_stream_is_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let text =
            String::from_iter((0..12).map(|_| ["abac", "ab", "a", "c", "\n"][random.usize(..5)]));
        let (mut scrubber, mut rest) = (Scrubber::new(vec!["abac".into()]), text.as_bytes());
        let mut passed = Vec::new();
        while !rest.is_empty() {
            passed.extend(scrubber.push(rest.split_off(..random.usize(1..=rest.len())).unwrap()));
        }
        // An event that ends in a line's end is passed on at once.
        assert!(!text.ends_with('\n') || passed.len() == text.len());
        passed.extend(scrubber.finish());
        assert_eq!(passed, text.replace("abac", "****").as_bytes());
    }
}
