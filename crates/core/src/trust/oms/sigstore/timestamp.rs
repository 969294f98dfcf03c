//! RFC 3161 timestamps, by which an authority says that a signature existed at some time.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use ring::digest::{self, Algorithm};
use serde::Deserialize;
use x509_parser::asn1_rs::oid;

use super::{
    der::{Der, encode},
    root::{Authority, TrustedRoot, verifies},
};
use crate::trust::oms::bundle::Base64;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timestamps {
    #[serde(default)]
    rfc3161_timestamps: Vec<Response>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    signed_timestamp: Base64,
}

impl Timestamps {
    pub fn count(&self) -> usize {
        self.rfc3161_timestamps.len()
    }

    /// The times that the root's authorities give. A stranger's timestamp says nothing.
    pub(super) fn verify(
        &self,
        root: &TrustedRoot,
        signature: &[u8],
    ) -> Result<Vec<Timestamp>, String> {
        let mut times = Vec::new();
        for response in &self.rfc3161_timestamps {
            let token = Token::parse(&response.signed_timestamp.0);
            let token = token.ok_or("its timestamp is malformed")?;
            let signers = root.timestamp_authorities.iter().filter(|it| token.is_signed_by(it));
            let signers = Vec::from_iter(signers);
            if signers.is_empty() {
                continue;
            }
            let (algorithm, stamped) = token.imprint;
            if digest::digest(algorithm, signature).as_ref() != stamped {
                return Err("its timestamp is for another signature".to_owned());
            }
            let held = |it: &&Authority| it.first().is_some_and(|own| it.vouches(&own, token.time));
            if !signers.iter().any(held) {
                return Err(format!("its timestamp's authority did not count at {}", token.time));
            }
            times.push(token.time);
        }
        Ok(times)
    }
}

struct Token<'a> {
    time: Timestamp,
    /// The hash of what was stamped.
    imprint: (&'static Algorithm, &'a [u8]),
    /// What the authority signed. It holds the hash of the time and the imprint.
    attributes: Vec<u8>,
    algorithm: &'static Algorithm,
    signature: &'a [u8],
}

impl<'a> Token<'a> {
    /// A `TimeStampResp` around the `SignedData` of RFC 5652.
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        const SET: u8 = 0x31;
        let signed_data = Der::parse(bytes)?.at(&[1, 1, 0])?;
        let info = Der::parse(signed_data.at(&[2, 1, 0])?.content)?;
        let signer = signed_data.children().last()?.at(&[0])?;
        let (algorithm, attributes) = (hash_algorithm(signer.at(&[2])?)?, signer.at(&[3])?);
        let attribute = |id: &[u8]| {
            let is_it = |it: &Der<'_>| it.at(&[0]).is_some_and(|own| own.content == id);
            Some(attributes.children().find(is_it)?.at(&[1, 0])?.content)
        };
        let (kind, hash) = (oid!(raw 1.2.840.113549.1.9.3), oid!(raw 1.2.840.113549.1.9.4));
        let is_of_info = attribute(&kind)? == oid!(raw 1.2.840.113549.1.9.16.1.4)
            && attribute(&hash)? == digest::digest(algorithm, info.whole).as_ref();
        let time = info.at(&[4])?.content.strip_suffix(b"Z")?;
        let time = DateTime::strptime("%Y%m%d%H%M%S", time.get(..14)?).ok()?;
        is_of_info.then_some(Self {
            time: TimeZone::UTC.to_timestamp(time).ok()?,
            imprint: (hash_algorithm(info.at(&[2, 0])?)?, info.at(&[2, 1])?.content),
            attributes: encode(SET, attributes.content),
            algorithm,
            signature: signer.at(&[5])?.content,
        })
    }

    fn is_signed_by(&self, authority: &Authority) -> bool {
        let bits = Some(self.algorithm.output_len() * 8);
        authority.first().is_some_and(|own| {
            own.extended_key_usage().is_ok_and(|it| it.is_some_and(|it| it.value.time_stamping))
                && verifies(own.public_key(), bits, &self.attributes, self.signature)
        })
    }
}

fn hash_algorithm(identifier: Der<'_>) -> Option<&'static Algorithm> {
    match identifier.at(&[0])?.content.strip_prefix(&oid!(raw 2.16.840.1.101.3.4.2))? {
        [1] => Some(&digest::SHA256),
        [2] => Some(&digest::SHA384),
        [3] => Some(&digest::SHA512),
        _ => None,
    }
}
