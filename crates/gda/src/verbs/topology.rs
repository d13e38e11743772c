//! Which of a machine's ports suit a GPU, by what sysfs tells of both.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

/// Where a device sits.
#[derive(Default)]
pub struct Location {
    /// Its place in the tree of buses.
    path: PathBuf,
    numa_node: Option<u32>,
}

impl Location {
    fn read(folder: &Path) -> Self {
        let numa_node = number_in(&folder.join("numa_node")).filter(|&it| it >= 0.0);
        Self {
            path: fs::canonicalize(folder).unwrap_or_default(),
            numa_node: numa_node.map(|it| it as u32),
        }
    }

    /// With no address, it is near nothing.
    pub fn of_pci_address(address: &str) -> Self {
        match address {
            "" => Self::default(),
            _ => Self::read(&Path::new("/sys/bus/pci/devices").join(address)),
        }
    }

    /// How many bridges the two share, and whether they are of one socket. More is nearer.
    fn nearness(&self, other: &Self) -> (usize, bool) {
        let shared = self.path.iter().zip(&other.path).take_while(|(a, b)| a == b).count();
        (shared, self.numa_node.is_some() && self.numa_node == other.numa_node)
    }
}

/// What the choice of a port goes by.
pub struct Link {
    pub is_ethernet: bool,
    gigabits: u32,
    location: Location,
}

impl Link {
    /// That of a port of the RDMA device whose folder this is.
    pub fn read(folder: &Path, port: u8, is_ethernet: bool) -> Self {
        let gigabits = number_in(&folder.join(format!("ports/{port}/rate"))).unwrap_or(0.0) as u32;
        Self { is_ethernet, gigabits, location: Location::read(&folder.join("device")) }
    }
}

/// The number with which a file begins, as in `400 Gb/sec (4X NDR)`.
fn number_in(file: &Path) -> Option<f64> {
    fs::read_to_string(file).ok()?.split_whitespace().next()?.parse().ok()
}

/// The ports that suit `gpu`, the best first, once the PEs of the `earlier` GPUs have each taken one.
///
/// A machine's storage and management ports often sit as near to a GPU as its fabric's do. So only the
/// link layer with most bandwidth counts, and no port that has less than half the rate of its best.
pub fn rank(ports: &[&Link], earlier: &[Location], gpu: &Location) -> Vec<usize> {
    let of_kind = |is_ethernet| ports.iter().filter(move |it| it.is_ethernet == is_ethernet);
    let total = |is_ethernet| of_kind(is_ethernet).map(|it| it.gigabits).reduce(|a, b| a + b);
    let is_ethernet = total(true) > total(false);
    let top = of_kind(is_ethernet).map(|it| it.gigabits).max().unwrap_or(0);
    let suits = |&at: &usize| ports[at].is_ethernet == is_ethernet && 2 * ports[at].gigabits >= top;

    let (mut ranked, mut users) =
        (Vec::from_iter((0..ports.len()).filter(suits)), vec![0; ports.len()]);
    for gpu in earlier.iter().chain([gpu]) {
        ranked.sort_by_key(|&at| {
            let Link { location, gigabits, .. } = ports[at];
            (Reverse(location.nearness(gpu)), users[at], Reverse(gigabits), at)
        });
        users[ranked[0]] += 1;
    }
    ranked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(path: &str) -> Location {
        Location { path: path.into(), numa_node: path[4..5].parse().ok().map(|root: u32| root / 2) }
    }

    /// The port that each GPU takes first.
    fn chosen<const N: usize>(ports: &[(&str, u32, bool)], gpus: [&str; N]) -> [usize; N] {
        let link =
            |&(path, gigabits, is_ethernet)| Link { is_ethernet, gigabits, location: at(path) };
        let (links, gpus) = (Vec::from_iter(ports.iter().map(link)), gpus.map(at));
        std::array::from_fn(|me| rank(&Vec::from_iter(&links), &gpus[..me], &gpus[me])[0])
    }

    #[test]
    fn the_nearest_port_is_taken_and_equals_are_shared_out() {
        let ports =
            ["/pci0/a/n", "/pci1/b/c/m", "/pci1/b/c/n", "/pci1/d/n"].map(|it| (it, 400, false));
        // By its rank on the machine, the last would take the second's port.
        let gpus = ["/pci1/d/g", "/pci1/b/c/g", "/pci0/a/g", "/pci1/b/c/h"];
        assert_eq!(chosen(&ports, gpus), [3, 1, 0, 2]);
    }

    #[test]
    fn a_port_of_the_same_socket_is_nearer_than_one_of_another() {
        assert_eq!(chosen(&[("/pci0/n", 200, false), ("/pci3/n", 200, false)], ["/pci2/g"]), [1]);
    }

    #[test]
    fn a_near_port_of_another_network_or_a_slow_one_is_passed_over() {
        let ports = [
            ("/pci0/a/m", 400, true),
            ("/pci0/a/n", 100, false),
            ("/pci0/n", 400, false),
            ("/pci1/n", 400, false),
        ];
        assert_eq!(chosen(&ports, ["/pci0/a/g", "/pci0/a/h", "/pci1/g"]), [2, 2, 3]);
    }

    #[test]
    fn sysfs_gives_the_rate_and_the_place() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in
            [("ports/2/rate", "2.5 Gb/sec (1X SDR)\n"), ("device/numa_node", "-1\n")]
        {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap())
                .and_then(|()| fs::write(file, text))
                .unwrap();
        }
        let Link { gigabits, location, .. } = Link::read(root.path(), 2, false);
        assert_eq!((gigabits, location.numa_node), (2, None));
        assert!(location.path.ends_with("device"));
    }
}
