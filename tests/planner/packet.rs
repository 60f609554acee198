//! Follows a packet through router policies, as OVN would.

use std::net::IpAddr;

use postern::ovn::{Action, Rows};

pub struct Packet {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// The sender's switch port.
    pub port: String,
    /// The port group of the sender's node.
    pub node: String,
    /// The sender's subnet.
    pub subnet: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// No policy of ours took it.
    Node,
    Dropped,
    /// Sent to one of these next hops, each given by the last byte of its address.
    Via(Vec<u8>),
}

fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    }
}

impl Packet {
    /// Panics if two policies of one priority match, as OVN's choice would be undefined.
    pub fn fate(&self, gateways: &[Rows], session_up: impl Fn(IpAddr) -> bool) -> Fate {
        let policies = gateways.iter().flat_map(|rows| rows.policies.iter().map(move |policy| (rows, policy)));
        let mut matching: Vec<_> = policies
            .filter(|(rows, policy)| {
                policy.expression.split(" && ").filter(|term| !self.meets(term, rows)).count() == 0
            })
            .map(|(_, policy)| policy)
            .collect();
        matching.sort_by_key(|policy| std::cmp::Reverse(policy.priority));
        for pair in matching.windows(2) {
            assert_ne!(pair[0].priority, pair[1].priority, "{pair:#?}");
        }
        let fate = matching.iter().find_map(|policy| match &policy.action {
            Action::Drop => Some(Fate::Dropped),
            Action::Reroute { next_hops, bfd } => {
                let usable: Vec<u8> =
                    next_hops.iter().filter(|hop| !bfd || session_up(**hop)).map(|hop| last_byte(*hop)).collect();
                (!usable.is_empty()).then_some(Fate::Via(usable))
            }
        });
        fate.unwrap_or(Fate::Node)
    }

    /// Panics on the name of a set that does not exist, which OVN could not parse.
    fn meets(&self, term: &str, rows: &Rows) -> bool {
        let Some((field, values)) = term.split_once(" == ") else { return term != "0" };
        match field {
            "inport" => return values.contains(&format!("\"ovn-cluster-{}\"", self.subnet)),
            "pkt.mark[5]" => return values == "0",
            _ => {}
        }
        let values: Vec<&str> = values.trim_matches(['{', '}']).split(',').map(str::trim).collect();
        let address = if field.ends_with("dst") { self.destination } else { self.source };
        let holds = |value: &&&str| match value.strip_prefix('$') {
            None => value.parse() == Ok(last_byte(address)),
            Some(set) => match set.strip_suffix("_ip4").or(set.strip_suffix("_ip6")) {
                Some(group) if group.starts_with("node.") => group == self.node,
                Some(group) => rows.port_groups[group].contains(&self.port),
                None => rows.address_sets[set].iter().any(|network| network.contains(&address)),
            },
        };
        values.iter().filter(holds).count() > 0 && field.starts_with("ip4") == address.is_ipv4()
    }
}
