//! Names for clients that know no proxy. Each gets an address of its own, and no query leaves the
//! sandbox, since a name is itself a way out.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, UdpSocket},
    sync::{Arc, Mutex},
    thread,
};

use simple_dns::{
    CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE,
    rdata::{A, RData},
};
use skillrein_core::{base::sync::lock, model::Endpoint};

/// The range is not routed on the internet, yet is not one that libraries refuse as private.
const FIRST: u32 = Ipv4Addr::new(29, 0, 0, 1).to_bits();
const MOST: usize = 65_000;
const SECONDS_TO_LIVE: u32 = 3600;

/// In the order of their addresses.
#[derive(Default)]
pub struct Names(Mutex<Vec<String>>);

impl Names {
    pub fn serve(self: &Arc<Self>, socket: UdpSocket) -> io::Result<()> {
        let (names, mut query) = (Arc::clone(self), [0; 1500]);
        let serve = move || {
            while let Ok((length, client)) = socket.recv_from(&mut query) {
                if let Some(reply) = query.get(..length).and_then(|query| names.answer(query)) {
                    let _ = socket.send_to(&reply, client);
                }
            }
        };
        thread::Builder::new().spawn(serve).map(drop)
    }

    /// The name behind an address that was handed out. Anything else stands for itself.
    pub fn meant_by(&self, endpoint: Endpoint) -> Endpoint {
        let named = || {
            let IpAddr::V4(address) = endpoint.address()?.ip() else { return None };
            let place = address.to_bits().checked_sub(FIRST)?;
            Endpoint::parse(lock(&self.0).get(place as usize)?, Some(endpoint.port()))
        };
        named().unwrap_or(endpoint)
    }

    /// Every name exists, and has one IPv4 address and no other record.
    pub(super) fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?.clone();
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        if question.qtype == QTYPE::TYPE(TYPE::A)
            && let Some(address) = self.address_of(question.qname.to_string().to_lowercase())
        {
            let data = RData::A(A { address });
            let name = question.qname.clone();
            reply.answers.push(ResourceRecord::new(name, CLASS::IN, SECONDS_TO_LIVE, data));
        }
        reply.questions.push(question);
        reply.build_bytes_vec_compressed().ok()
    }

    fn address_of(&self, name: String) -> Option<u32> {
        if name.rsplit('.').next() == Some("localhost") {
            return Some(Ipv4Addr::LOCALHOST.to_bits());
        }
        Endpoint::parse(&name, Some(1)).filter(|_| !name.contains(':'))?;
        let mut names = lock(&self.0);
        let place = names.iter().position(|known| *known == name).unwrap_or(names.len());
        if place == names.len() && place < MOST {
            names.push(name);
        }
        (place < MOST).then_some(FIRST + place as u32)
    }
}
