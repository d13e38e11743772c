//! A group's ranks by node, and who stands in for whom on each.
//!
//! A rank's tokens enter another node through one rank there, its forwarder. With equal nodes that is the
//! rank with the same local index, so traffic keeps to a rail.

use crate::abi::{Node, Peer};

/// The tables of one rank.
pub(crate) struct Roster {
    pub peers: Vec<Peer>,
    pub nodes: Vec<Node>,
    pub served: Vec<i32>,
    pub neighbours: Vec<i32>,
    /// The most ranks that any rank stands in for, itself included.
    pub most_served: usize,
    /// The most rows that any rank's node may hold for a token of each of those.
    pub most_contributions: usize,
}

impl Roster {
    /// `labels` has a number for each rank, which is the same for the ranks of a node. Each peer's `pe`
    /// and `offset` are left for the caller.
    pub fn new(labels: &[usize], me: usize) -> Self {
        let mut members: Vec<Vec<usize>> = Vec::new();
        for (rank, &label) in labels.iter().enumerate() {
            match members.iter_mut().find(|node| labels[node[0]] == label) {
                Some(node) => node.push(rank),
                None => members.push(vec![rank]),
            }
        }
        let by_node = members.concat();
        let (mut order, mut node_of) = (vec![0; labels.len()], vec![0; labels.len()]);
        by_node.iter().enumerate().for_each(|(at, &rank)| order[rank] = at);
        for (node, ranks) in members.iter().enumerate() {
            ranks.iter().for_each(|&rank| node_of[rank] = node);
        }
        let forwarder = |rank: usize, node: usize| match node_of[rank] == node {
            true => rank,
            false => members[node][order[rank] % members[node].len()],
        };
        let served_by = |host: usize| {
            let is_served = |&rank: &usize| rank != host && forwarder(rank, node_of[host]) == host;
            Vec::from_iter([host].into_iter().chain(by_node.iter().copied().filter(is_served)))
        };
        let served = Vec::from_iter((0..labels.len()).map(served_by));
        let entry = |rank: usize, node: usize| {
            let host = forwarder(rank, node);
            let place = served[host].iter().position(|&it| it == rank).expect("it is served");
            (host as i32, place as i32)
        };

        let peer = |rank: usize| {
            let (forwarder, place) = entry(rank, node_of[me]);
            let (node, order) = (node_of[rank] as i32, order[rank] as i32);
            let is_local = (node_of[rank] == node_of[me]).into();
            Peer { offset: 0, pe: 0, node, order, forwarder, place, is_local }
        };
        let node = |node: usize| {
            let (forwarder, place) = entry(me, node);
            let (first, size) = (order[members[node][0]] as i32, members[node].len() as i32);
            Node { first, size, forwarder, place }
        };
        let is_neighbour = |&rank: &usize| {
            let trades = forwarder(rank, node_of[me]) == me || forwarder(me, node_of[rank]) == rank;
            rank != me && (node_of[rank] == node_of[me] || trades)
        };
        let contributions = |host: usize| served[host].len() * members[node_of[host]].len();
        Self {
            peers: (0..labels.len()).map(peer).collect(),
            nodes: (0..members.len()).map(node).collect(),
            served: served[me].iter().map(|&it| it as i32).collect(),
            neighbours: (0..labels.len()).filter(is_neighbour).map(|it| it as i32).collect(),
            most_served: served.iter().map(Vec::len).max().unwrap_or(0),
            most_contributions: (0..labels.len()).map(contributions).max().unwrap_or(0),
        }
    }

    pub fn has_network(&self) -> bool {
        self.nodes.len() > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_nodes_forward_along_rails() {
        let roster = Roster::new(&[7, 7, 3, 3, 5, 5], 3);
        assert_eq!(Vec::from_iter(roster.nodes.iter().map(|it| it.forwarder)), [1, 3, 5]);
        assert_eq!((roster.served, roster.neighbours), (vec![3, 1, 5], vec![1, 2, 5]));
    }

    #[test]
    fn both_ends_of_each_route_agree_on_uneven_nodes() {
        let labels = [0, 1, 0, 2, 1, 0, 0, 3];
        let all = Vec::from_iter((0..labels.len()).map(|me| Roster::new(&labels, me)));
        for (me, roster) in all.iter().enumerate() {
            for node in &roster.nodes {
                let there = &all[node.forwarder as usize];
                assert_eq!(there.served[node.place as usize], me as i32);
                assert_eq!(there.peers[me].place, node.place);
            }
            let is_mutual = |&it: &i32| all[it as usize].neighbours.contains(&(me as i32));
            assert!(roster.neighbours.iter().all(is_mutual));
        }
    }
}
