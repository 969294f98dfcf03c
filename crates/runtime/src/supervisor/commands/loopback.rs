//! Letting a command reach the sandbox's own servers without the proxy. Through it, a closed port
//! would seem to accept and hang up, which no client takes for a server that has yet to start.

use skillrein_sandbox::Environment;

const HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "0.0.0.0"];

/// Only the proxy can ask for a port of the host, so this is for a command line that spells out ports
/// of loopback, and none that `is_hosts`.
pub fn bypass_proxy(environment: &mut Environment, line: &str, is_hosts: impl Fn(u16) -> bool) {
    let after_hosts = HOSTS.iter().flat_map(|host| line.split(host).skip(1));
    let port = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let ports: Option<Vec<u16>> =
        after_hosts.filter_map(|rest| rest.strip_prefix(':')).map(port).collect();
    if ports.is_some_and(|ports| !ports.is_empty() && !ports.into_iter().any(is_hosts)) {
        ["no_proxy", "NO_PROXY"]
            .into_iter()
            .for_each(|name| environment.set(name, HOSTS.join(",")));
    }
}
