//! Start-up by an id that the program hands to its PEs itself.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, atomic::Ordering::Relaxed};

use nix::net::if_::InterfaceFlags;
use oxshmem_core::settings::SocketFamily;
use oxshmem_core::{Result, Settings, bail, error};

use crate::coordinator::{Coordinator, Service};
use crate::link::{Credential, Endpoint};
use crate::socket::Address;
use crate::state::State;
use crate::wire::{Process, Token, random_token};
use crate::{cannot, lock};

/// The bytes are this mark, the format's number, the address and token in postcard, and zeros.
const MARK: &[u8; 7] = b"oxshmem";
const FORMAT: u8 = 1;

/// How many used ids stay open for a further job. Nothing tells when a `Copy` id is done with.
const MAX_FINISHED: usize = 8;

/// The ids made in this process, oldest first.
static MADE: Mutex<Vec<(UniqueId, Coordinator)>> = Mutex::new(Vec::new());

/// The address of a job's coordinator, and the secret that admits its PEs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId {
    address: SocketAddr,
    token: Token,
}

impl UniqueId {
    /// The length of an id as bytes.
    pub const BYTES: usize = 128;

    /// Starts a coordinator in this process, which must live as long as the job. It need not be
    /// a PE.
    ///
    /// An id serves one job after another, until one fails or this process has made and used
    /// eight newer ids.
    pub fn new(settings: &Settings) -> Result<Self> {
        let ip = choose_address(&interfaces()?, settings)?;
        let failed = |cause| cannot(&format!("listen on {ip} for a unique id"), cause);
        let listener = Address::Tcp((ip, 0).into()).listen().map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let address = bound.as_socket().expect("a TCP socket has an IP address");
        let id = Self { address, token: random_token()? };
        let state = State::new(id.token, Process::current(None, settings)?);
        let coordinator = Coordinator::start(listener, state, Service::Repeated)?;

        let mut made = lock(&MADE);
        let is_finished = |old: &Coordinator| old.control.finished.load(Relaxed);
        let surplus =
            made.iter().filter(|it| is_finished(&it.1)).count().saturating_sub(MAX_FINISHED);
        made.extract_if(.., |it| is_finished(&it.1)).take(surplus).for_each(drop);
        made.push((id, coordinator));
        Ok(id)
    }

    /// The form in which an id travels to the other PEs.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        postcard::to_slice(&(MARK, FORMAT, self.address, self.token), &mut bytes)
            .expect("the fields take under 50 bytes");
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() != Self::BYTES {
            bail!(BadArgument, "a unique id has {} bytes, not {}", Self::BYTES, bytes.len());
        }
        let invalid = || {
            error!(BadArgument, "this is no unique id: make one in one process and copy it to all")
        };
        match bytes.strip_prefix(MARK).ok_or_else(invalid)? {
            [FORMAT, fields @ ..] => {
                let (address, token) = postcard::from_bytes(fields).map_err(|_| invalid())?;
                Ok(Self { address, token })
            }
            other => bail!(
                Mismatch,
                "the unique id has format {} and this oxshmem reads {FORMAT}: use one version \
                 for the whole job",
                other[0]
            ),
        }
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let (address, credential) = (Address::Tcp(self.address), Credential::Token(self.token));
        Endpoint { address, credential, is_on_pe_0: false }
    }

    pub(crate) fn was_made_here(&self) -> bool {
        lock(&MADE).iter().any(|(id, coordinator)| id == self && coordinator.control.is_ours())
    }
}

/// Leaves out the token, which logs should not hold.
impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UniqueId({})", self.address)
    }
}

/// The name and address of each interface that is up. IPv6 link-local addresses are left out:
/// they need a scope, which differs between machines.
fn interfaces() -> Result<Vec<(String, IpAddr)>> {
    let all = nix::ifaddrs::getifaddrs().map_err(|cause| cannot("list the interfaces", cause))?;
    let up = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
    let usable = all.filter(|interface| interface.flags.contains(up)).filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        let v6 = address.as_sockaddr_in6().map(|v6| v6.ip());
        let v6 = v6.filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::from);
        Some((interface.interface_name, v4.or(v6)?))
    });
    Ok(usable.collect())
}

fn choose_address(interfaces: &[(String, IpAddr)], settings: &Settings) -> Result<IpAddr> {
    let (wanted, family) = (settings.bootstrap_interface.as_ref(), settings.bootstrap_family);
    let fits = |(name, ip): &&(String, IpAddr)| {
        wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
            && match family {
                SocketFamily::Inet => ip.is_ipv4(),
                SocketFamily::Inet6 => ip.is_ipv6(),
                _ => true,
            }
    };
    let ips = interfaces.iter().filter(fits).map(|&(_, ip)| ip);
    ips.min_by_key(|ip| (ip.is_loopback(), ip.is_ipv6())).ok_or_else(|| {
        let known: Vec<_> = interfaces.iter().map(|(name, ip)| format!("{name} ({ip})")).collect();
        error!(
            Setting,
            "no interface that is up fits ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME={:?} and \
             ROCSHMEM_BOOTSTRAP_SOCKET_FAMILY={family}: this machine has {}",
            wanted.map_or("", String::as_str),
            if known.is_empty() { "none".into() } else { known.join(", ") }
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_ipv6_are_last_resorts() {
        let all = [("lo", "127.0.0.1"), ("a", "fd00::1"), ("b", "10.0.0.1"), ("c", "10.0.0.2")]
            .map(|(name, ip)| (name.to_owned(), ip.parse().unwrap()));
        let mut settings = Settings::default();
        assert_eq!(choose_address(&all, &settings).unwrap(), all[2].1);
        assert_eq!(choose_address(&all[..1], &settings).unwrap(), all[0].1);
        settings.bootstrap_family = SocketFamily::Inet6;
        assert_eq!(choose_address(&all, &settings).unwrap(), all[1].1);
        assert!(choose_address(&all[..1], &settings).is_err());
    }
}
