//! Walking DER by position, where a signature covers the very bytes of a part.

use x509_parser::asn1_rs::{Any, FromDer};

pub const SEQUENCE: u8 = 0x30;

#[derive(Clone, Copy)]
pub struct Der<'a> {
    /// With its tag and length.
    pub whole: &'a [u8],
    pub content: &'a [u8],
}

impl<'a> Der<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (rest, any) = Any::from_der(bytes).ok()?;
        Some(Self { whole: bytes.strip_suffix(rest)?, content: any.data })
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let mut rest = self.content;
        std::iter::from_fn(move || {
            let child = Self::parse(rest)?;
            rest = rest.get(child.whole.len()..)?;
            Some(child)
        })
    }

    /// Takes the child at each index in turn.
    pub fn at(self, path: &[usize]) -> Option<Self> {
        path.iter().try_fold(self, |der, index| der.children().nth(*index))
    }
}

pub fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = content.len().to_be_bytes();
    let digits = Vec::from_iter(length.into_iter().skip_while(|digit| *digit == 0));
    let header = match content.len() {
        short @ ..0x80 => vec![tag, short as u8],
        _ => [&[tag, 0x80 | digits.len() as u8], &*digits].concat(),
    };
    [&header, content].concat()
}
