//! Network destinations, normalised so that one host has one spelling.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use super::language::Segment;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Host {
    /// Lower-case ASCII (punycode), with no final dot.
    Name(String),
    Address(IpAddr),
}

impl Host {
    fn parse(text: &str) -> Option<Self> {
        let address = |ip: IpAddr| Some(Self::Address(ip.to_canonical()));
        if let Ok(ip) = text.parse::<Ipv6Addr>() {
            return address(ip.into());
        }
        // The URL standard's parser also reads `0x7f.1` and `2130706433` as resolvers do.
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(ip) => address(ip.into()),
            url::Host::Ipv6(ip) => address(ip.into()),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'-' || b == b'_';
                let valid = name.split('.').all(|l| !l.is_empty() && l.bytes().all(plain));
                (valid && name.len() <= 253).then(|| Self::Name(name.to_owned()))
            }
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(ip)) => write!(f, "{ip}"),
            Self::Address(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }
    }
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            Some((host, Some(port.parse().ok().filter(|port| *port != 0)?)))
        }
        _ => Some((text, None)),
    }
}

fn is_private(ip: IpAddr) -> bool {
    let v4 = |ip: Ipv4Addr| {
        let reserved = matches!(
            ip.octets(),
            [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
        );
        reserved || ip.is_loopback() || ip.is_private() || ip.is_link_local()
    };
    let embedded = |high: u16, low: u16| v4((u32::from(high) << 16 | u32::from(low)).into());
    match ip {
        IpAddr::V4(ip) => v4(ip),
        IpAddr::V6(ip) => match ip.segments() {
            // NAT64 and 6to4 lead to the IPv4 address that they carry.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            [first, ..] => first & 0xe000 != 0x2000,
        },
    }
}

/// A host and port that a command wants to reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    host: Host,
    port: u16,
}

impl Endpoint {
    pub fn parse(authority: &str, default_port: Option<u16>) -> Option<Self> {
        let (host, port) = split_port(authority)?;
        Some(Self { host: Host::parse(host)?, port: port.or(default_port)? })
    }

    pub fn of_url(url: &url::Url) -> Option<Self> {
        Self::parse(url.host_str()?, url.port_or_known_default())
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The name or the address, as a certificate has it.
    pub fn host(&self) -> String {
        self.address().map_or_else(|| self.host.to_string(), |address| address.ip().to_string())
    }

    /// The address, unless the host is a name.
    pub fn address(&self) -> Option<SocketAddr> {
        match self.host {
            Host::Address(ip) => Some(SocketAddr::new(ip, self.port)),
            Host::Name(_) => None,
        }
    }

    /// Whether this is an address on this machine or its local networks.
    pub fn is_private(&self) -> bool {
        self.address().is_some_and(|address| is_private(address.ip()))
    }

    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Name(name) => name == "localhost",
            Host::Address(ip) => ip.is_loopback() || ip.is_unspecified(),
        }
    }

    /// The narrowest grant that a person would write: web ports go without saying.
    pub fn grant(&self) -> HostPattern {
        let web = matches!(self.port, 80 | 443) && !self.is_private();
        HostPattern { hosts: Hosts::One(self.host.clone()), port: (!web).then_some(self.port) }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, None).ok_or_else(|| format!("`{text}` is not a host and port"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

super::serde_as_text!(Endpoint);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Hosts {
    Any,
    /// Names below this one, but not itself.
    Below(String),
    One(Host),
}

/// `example.com`, `*.example.com`, `*` or an address, each with an optional port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

impl HostPattern {
    pub fn matches(&self, endpoint: &Endpoint) -> bool {
        self.port.is_none_or(|port| port == endpoint.port)
            && match (&self.hosts, &endpoint.host) {
                (Hosts::Any, _) => true,
                (Hosts::Below(suffix), Host::Name(name)) => {
                    name.strip_suffix(suffix).is_some_and(|rest| rest.ends_with('.'))
                }
                (Hosts::Below(_), Host::Address(_)) => false,
                (Hosts::One(one), host) => one == host,
            }
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    pub fn is_any(&self) -> bool {
        self.hosts == Hosts::Any
    }

    /// Whether anyone could get a host that it covers, as with `*` and `*.com`.
    pub(super) fn is_anyones(&self) -> bool {
        self.is_any() || matches!(&self.hosts, Hosts::Below(suffix) if !suffix.contains('.'))
    }

    /// As a grant, at this port or at any. No wildcard covers a private address.
    pub(crate) fn segments(&self, port: Option<u16>) -> Vec<Segment> {
        let (side, host) = match &self.hosts {
            Hosts::Any => ("public", "*".to_owned()),
            Hosts::Below(suffix) => ("public", format!("*.{suffix}")),
            Hosts::One(host @ Host::Address(ip)) if is_private(*ip) => {
                ("private", host.to_string())
            }
            Hosts::One(host) => ("public", host.to_string()),
        };
        let port = port.map_or("*".to_owned(), |port| port.to_string());
        vec![Segment::literal(side), Segment::Glob(host), Segment::Glob(port)]
    }

    pub fn is_wildcard(&self) -> bool {
        !matches!(self.hosts, Hosts::One(_))
    }

    /// The one endpoint that this names, if it has a port and no wildcard.
    pub fn endpoint(&self) -> Option<Endpoint> {
        let Hosts::One(host) = &self.hosts else { return None };
        Some(Endpoint { host: host.clone(), port: self.port? })
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, port) = split_port(text)?;
            let hosts = match host.strip_prefix("*.").map(Host::parse) {
                _ if host == "*" => Hosts::Any,
                Some(Some(Host::Name(suffix))) => Hosts::Below(suffix),
                Some(_) => return None,
                None => Hosts::One(Host::parse(host)?),
            };
            Some(Self { hosts, port })
        };
        parse().ok_or_else(|| {
            format!(
                "`{text}` is not a host: write example.com, *.example.com or 127.0.0.1:8080, \
                 with no scheme. For a path, put a method first: GET example.com/v1/**"
            )
        })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => f.write_str("*")?,
            Hosts::Below(suffix) => write!(f, "*.{suffix}")?,
            Hosts::One(host) => write!(f, "{host}")?,
        }
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

super::serde_as_text!(HostPattern);

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(text: &str) -> Endpoint {
        Endpoint::parse(text, Some(443)).unwrap()
    }

    #[test]
    fn one_host_has_one_spelling() {
        for (text, normal) in [
            ("EXAMPLE.com.", "example.com:443"),
            ("bücher.example:80", "xn--bcher-kva.example:80"),
            ("0x7f.1", "127.0.0.1:443"),
            ("2130706433:8", "127.0.0.1:8"),
            ("[::ffff:127.0.0.1]:8", "127.0.0.1:8"),
            ("::1", "[::1]:443"),
        ] {
            assert_eq!(endpoint(text).to_string(), normal);
        }
        for text in ["", "a..b", "a b", "good.test@evil.test", "a.test/x", "a:0", "a:x", "a\0b"] {
            assert_eq!(Endpoint::parse(text, Some(443)), None, "{text}");
        }
    }

    #[test]
    fn a_wildcard_stops_at_label_boundaries() {
        let pattern: HostPattern = "*.example.com".parse().unwrap();
        assert!(pattern.matches(&endpoint("a.b.Example.com")));
        for text in ["example.com", "badexample.com", "a.example.com.evil.test"] {
            assert!(!pattern.matches(&endpoint(text)), "{text}");
        }
        let one_port: HostPattern = "example.com:80".parse().unwrap();
        assert!(one_port.matches(&endpoint("example.com:80")));
        assert!(!one_port.matches(&endpoint("example.com")));
    }

    #[test]
    fn private_addresses_are_recognised_in_every_wrapping() {
        for text in
            ["10.1.2.3", "169.254.1.1", "0.0.0.0", "100.64.0.1", "fd00::1", "64:ff9b::a00:1", "::"]
        {
            assert!(endpoint(text).is_private(), "{text}");
        }
        for text in ["203.0.113.5", "2001:db8::1", "example.com"] {
            assert!(!endpoint(text).is_private(), "{text}");
        }
    }
}
