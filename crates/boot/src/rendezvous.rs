//! Where PE 0 listens when a launcher has put ranks on several machines.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::ops::Range;

use oxshmem_core::{Result, error};

/// The ports among which a job's name picks. Linux hands out those from 32768 by itself.
const PORTS: Range<u16> = 20000..29000;

pub fn has_port(place: &str) -> bool {
    place.parse::<Ipv6Addr>().is_err() && !place.ends_with(']') && place.contains(':')
}

/// PE 0's address, as the others connect to it and as it listens there.
///
/// `place` is `host` or `host:port`, and is the value of `source`. With no port, `seed` picks one.
pub fn resolve(place: &str, source: &str, seed: u16) -> Result<[SocketAddr; 2]> {
    let port = PORTS.start + seed % (PORTS.end - PORTS.start);
    let found = match has_port(place) {
        true => place.to_socket_addrs(),
        false => (place.trim_matches(['[', ']']), port).to_socket_addrs(),
    };
    let call = found.ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6)).ok_or_else(|| {
        error!(
            StartUp,
            "{source} gives {place:?} for PE 0's machine, which has no address: set \
             OXSHMEM_BOOTSTRAP_ADDRESS to its name or address, with or without a port"
        )
    })?;
    // A machine may know its own name as 127.0.1.1, where no other reaches it.
    let is_localhost = call.ip() == Ipv4Addr::LOCALHOST || call.ip() == Ipv6Addr::LOCALHOST;
    let is_meant = ["localhost", "127.", "::1", "[::1]"].iter().any(|it| place.starts_with(it));
    let listen = match call.ip() {
        ip if is_localhost && is_meant => ip,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    Ok([call, (listen, call.port()).into()])
}

/// The first of a list of Slurm's, such as `rack[1-2]n[07,09-12],other`.
pub fn first_host(list: &str) -> String {
    let (mut host, mut in_brackets, mut is_past_first) = (String::new(), false, false);
    for letter in list.chars() {
        match letter {
            '[' | ']' => (in_brackets, is_past_first) = (letter == '[', false),
            ',' | '-' if in_brackets => is_past_first = true,
            ',' => break,
            _ if !is_past_first => host.push(letter),
            _ => {}
        }
    }
    host
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_host_of_a_list_is_found() {
        let lists = ["a-1", "a-1,b", "gpu-[07-09,11],b", "r[1-2]n[3,5]-ib"];
        assert_eq!(lists.map(first_host), ["a-1", "a-1", "gpu-07", "r1n3-ib"]);
    }

    #[test]
    fn an_address_may_have_a_port_and_only_loopback_listens_on_loopback() {
        let at = |place| resolve(place, "", 7).map(|[call, listen]| format!("{call} {listen}"));
        assert_eq!(at("192.0.2.1").unwrap(), "192.0.2.1:20007 0.0.0.0:20007");
        assert_eq!(at("127.0.0.1:9").unwrap(), "127.0.0.1:9 127.0.0.1:9");
        assert_eq!(at("fd00::1").unwrap(), "[fd00::1]:20007 [::]:20007");
        assert_eq!(at("[fd00::1]:9").unwrap(), "[fd00::1]:9 [::]:9");
        assert!(at("192.0.2.1:x").is_err());
    }
}
