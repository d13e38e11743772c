//! Which device, port and address a PE uses.

use std::mem::zeroed;
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{io, slice};

use oxshmem_core::{Result, Settings, bail, error};
use rdma_mummy_sys::*;

use super::ffi::{Owned, check, text};
use super::topology::{self, Link, Location};

/// A port of a device that is open.
pub struct Hca {
    pub name: String,
    pub number: u8,
    pub attributes: ibv_port_attr,
    pub device: ibv_device_attr,
    pub context: Arc<Owned<ibv_context>>,
    /// Whoever reads the context's events holds it.
    pub events: Arc<Mutex<()>>,
    link: Link,
}

impl Hca {
    pub fn is_ethernet(&self) -> bool {
        self.link.is_ethernet
    }
}

/// As many as the settings ask for, or as suit. See [`Port::open`](super::Port::open).
pub fn ports(settings: &Settings, gpus: &[&str], local_rank: usize) -> Result<Vec<Hca>> {
    let (mut ports, mut refusals) = all_ports();
    let (setting, list) = match (&settings.gda_hca, &settings.gda_hca_list) {
        (Some(one), _) => ("ROCSHMEM_USE_IB_HCA", one.as_str()),
        (None, list) => ("ROCSHMEM_HCA_LIST", list.as_deref().unwrap_or_default()),
    };
    let label = |port: &Hca| format!("{}:{}", port.name, port.number);
    let known: Vec<_> = ports.iter().map(label).collect();
    ports.retain(|port| is_listed(list, &port.name, port.number));
    if ports.is_empty() && !known.is_empty() {
        let known = known.join(", ");
        bail!(Setting, "{setting}={list:?} leaves no RDMA port: this machine has {known}");
    }
    for port in ports.extract_if(.., |it| it.attributes.state != ibv_port_state::IBV_PORT_ACTIVE) {
        // SAFETY: it gives a static string for any value.
        let state = unsafe { text(ibv_port_state_str(port.attributes.state)) };
        refusals.push(format!("port {} is {state}", label(&port)));
    }
    if ports.is_empty() {
        let (why, cure) = (refusals.join("; "), "check `ibv_devinfo`");
        if known.is_empty() {
            bail!(Unavailable, "there is no RDMA device ({why}): install rdma-core, and {cure}");
        }
        bail!(Unavailable, "no RDMA port is up ({why}): {cure}, the cable and the subnet manager");
    }
    let gpus = Vec::from_iter(gpus.iter().map(|it| Location::of_pci_address(it)));
    let links = Vec::from_iter(ports.iter().map(|port| &port.link));
    let best_first = topology::rank(&links, &gpus[..local_rank], &gpus[local_rank]);
    let mut ports = Vec::from_iter(ports.into_iter().map(Some));
    Ok(best_first.into_iter().take(settings.gda_rails).filter_map(|at| ports[at].take()).collect())
}

/// Every port in the order of their names, and why any device is left out.
fn all_ports() -> (Vec<Hca>, Vec<String>) {
    let (mut ports, mut refusals, mut count) = (Vec::new(), Vec::new(), 0);
    // SAFETY: the list holds that many devices until it is freed, and an open one outlasts it.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            let cause = io::Error::last_os_error();
            return (ports, vec![format!("libibverbs is missing or finds no driver: {cause}")]);
        }
        for &device in slice::from_raw_parts(list, count as usize) {
            let name = text((*device).name.as_ptr());
            match ports_of(device, &name) {
                Ok(found) => ports.extend(found),
                Err(cause) => refusals.push(format!("{name} cannot be used: {cause}")),
            }
        }
        ibv_free_device_list(list);
    }
    if count == 0 {
        refusals.push("libibverbs lists none".into());
    }
    ports.sort_by(|a, b| a.name.cmp(&b.name));
    (ports, refusals)
}

/// # Safety
/// `raw` is in a live list of devices.
unsafe fn ports_of(raw: *mut ibv_device, name: &str) -> io::Result<Vec<Hca>> {
    // SAFETY: the caller's promise, and each call fills in a structure of its own type.
    unsafe {
        if (*raw).transport_type != ibv_transport_type::IBV_TRANSPORT_IB {
            return Err(io::Error::other("it is neither InfiniBand nor RoCE"));
        }
        let context = Arc::new(Owned::new(ibv_open_device(raw), ibv_close_device)?);
        let (folder, events) = (text((*raw).ibdev_path.as_ptr()), Arc::<Mutex<()>>::default());
        let mut device: ibv_device_attr = zeroed();
        check(ibv_query_device(context.raw, &mut device))?;
        let port = |number| {
            /// `IBV_LINK_LAYER_ETHERNET`, which the bindings lack.
            const ETHERNET: u8 = 2;
            let (mut attributes, context, events) =
                (zeroed::<ibv_port_attr>(), context.clone(), events.clone());
            check(ibv_query_port(context.raw, number, &mut attributes))?;
            let link = Link::read(Path::new(&folder), number, attributes.link_layer == ETHERNET);
            Ok(Hca { name: name.into(), number, attributes, device, context, events, link })
        };
        (1..=device.phys_port_cnt).map(port).collect()
    }
}

/// Whether a list such as `mlx5_0,mlx5_1:2` allows a port. A leading `^` turns it round.
fn is_listed(list: &str, name: &str, port: u8) -> bool {
    let (excludes, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let mut items = list.split([',', ';', ' ']).filter(|item| !item.is_empty()).peekable();
    let whole = format!("{name}:{port}");
    let names = |item: &str| item.eq_ignore_ascii_case(name) || item.eq_ignore_ascii_case(&whole);
    items.peek().is_none() || items.any(names) != excludes
}

/// The address that the settings name, or else the one that is routed furthest.
pub fn gid(port: &Hca, settings: &Settings) -> Result<ibv_gid_entry> {
    let entry = |index: usize| {
        // SAFETY: the context is open, and the call fills in the entry.
        unsafe {
            let mut entry: ibv_gid_entry = zeroed();
            let (context, number) = (port.context.raw, port.number.into());
            (ibv_query_gid_ex(context, number, index as u32, &mut entry, 0) == 0).then_some(entry)
        }
    };
    let Hca { name, number, .. } = port;
    if let Some(index) = settings.gda_gid_index {
        return entry(index).ok_or_else(|| {
            error!(
                Setting,
                "OXSHMEM_GDA_GID_INDEX={index} names no address of {name}:{number}: give one that \
                 `ibv_devinfo -v` lists"
            )
        });
    }
    let entries = (0..port.attributes.gid_tbl_len.min(256) as usize).filter_map(entry);
    // SAFETY: both forms of a GID are plain bytes.
    let key = |it: &ibv_gid_entry| rank(it.gid_type == IBV_GID_TYPE_ROCE_V2, unsafe { it.gid.raw });
    entries.min_by_key(key).ok_or_else(|| {
        error!(Unavailable, "{name}:{number} has no address: give its interface an IP address")
    })
}

/// Lower is better.
fn rank(is_roce_v2: bool, gid: [u8; 16]) -> (bool, bool, bool) {
    let ip = Ipv6Addr::from(gid);
    let v4 = ip.to_ipv4_mapped();
    (!is_roce_v2, v4.map_or(ip.is_unicast_link_local(), |v4| v4.is_link_local()), v4.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_names_whole_devices_or_ports_however_it_is_typed() {
        let allowed = |list| {
            [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1)]
                .map(|(it, port)| is_listed(list, it, port))
        };
        assert_eq!(allowed(""), [true, true, true]);
        assert_eq!(allowed("mlx5_1"), [true, true, false]);
        assert_eq!(allowed("MLX5_1:2, mlx5_10,"), [false, true, true]);
        assert_eq!(allowed("^mlx5_1:1,mlx5_10"), [false, true, false]);
    }

    #[test]
    fn a_routed_roce_v2_address_is_preferred() {
        let best_first = [
            (true, "::ffff:10.0.0.1"),
            (true, "fd00::1"),
            (true, "fe80::1"),
            (false, "::ffff:10.0.0.1"),
        ];
        let ranks = best_first.map(|(v2, ip)| rank(v2, ip.parse::<Ipv6Addr>().unwrap().octets()));
        assert!(ranks.is_sorted_by(|a, b| a < b));
    }
}
