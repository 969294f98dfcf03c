//! One client on standard input and output, with `Content-Length` framing.

use std::{
    io::{self, BufRead, Read, Write},
    sync::Arc,
};

use skillrein_core::base::{Context, Error, Result};
use tokio::runtime::Runtime;

use super::service::Service;
use crate::wire::{
    MAX_REQUEST,
    fault::{Code, Fault},
};

const MAX_HEADERS: u64 = 8 << 10;

/// Until the input ends.
pub fn serve(service: &Arc<Service>, runtime: &Runtime) -> Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let length = match content_length(&mut input) {
            Ok(Some(length)) => length,
            Ok(None) => return Ok(()),
            Err(error) => return lost(&error),
        };
        let (mut frame, mut bytes) = ((&mut input).take(length), Vec::new());
        if length > MAX_REQUEST as u64 {
            send(&Fault::too_large().into_response())?;
            io::copy(&mut frame, &mut io::sink()).doing("read a request")?;
        } else if frame.read_to_end(&mut bytes).doing("read a request")? as u64 == length {
            send(&runtime.block_on(service.handle(bytes)))?;
        } else {
            return lost(&io::Error::other("the input ends within a frame"));
        }
    }
}

/// Nobody can tell where the next frame begins.
fn lost(cause: &io::Error) -> Result<()> {
    send(&Code::PARSE.because(cause).into_response())?;
    Err(Error::input(cause).help("send `Content-Length: N`, an empty line, then N bytes of JSON"))
}

fn content_length(input: &mut impl BufRead) -> io::Result<Option<u64>> {
    let (mut length, mut has_begun) = (None, false);
    for line in input.take(MAX_HEADERS).lines() {
        let line = line?;
        let line = line.trim_start_matches('\u{feff}').trim();
        match line.split_once(':') {
            None if line.is_empty() && !has_begun => continue,
            None if line.is_empty() && length.is_some() => return Ok(length),
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                length = value.trim().parse().ok();
            }
            Some((name, _))
                if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') => {}
            _ => return Err(io::Error::other("a frame has no `Content-Length` header")),
        }
        has_begun = true;
    }
    if has_begun { Err(io::Error::other("a frame's headers do not end")) } else { Ok(None) }
}

fn send(body: &[u8]) -> Result<()> {
    let mut output = io::stdout().lock();
    let frame = [format!("Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat();
    output.write_all(&frame).and_then(|()| output.flush()).doing("write an answer")
}
