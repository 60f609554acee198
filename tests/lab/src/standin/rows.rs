//! The routers, switches and ports that kube-ovn would keep.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::json;

use super::ipam::Lease;
use super::topology::{BfdPort, Subnet, Topology};
use super::transaction::{CHASSIS, GROUP, POLICY, ROUTE, ROUTER, ROUTER_PORT, Row, SWITCH, SWITCH_PORT, Wanted};
use super::{OVN, field, joined, mac};
use crate::addresses::{CONTROL, DEFAULT_VPC, Host, NODES};
use crate::api::Json;
use crate::state::sha256;

impl Wanted {
    /// `balancers` are the ids of the load balancers of the default VPC.
    pub fn network(&mut self, topology: &Topology, leases: &BTreeMap<String, Lease>, balancers: &[String]) {
        for (vpc, spec) in &topology.vpcs {
            self.add(ROUTER, "", json!({"name": vpc}));
            topology.subnets_of(vpc).for_each(|subnet| self.subnet(vpc, subnet, balancers));
            if let Some(port) = topology.bfd_port(vpc) {
                self.bfd_port(vpc, &port);
            }
            for route in spec["policyRoutes"].items() {
                let hops: Vec<&str> = super::list(route["nextHopIP"].text()).collect();
                let priority = route["priority"].as_u64().unwrap_or_default();
                self.policy(vpc, priority, route["match"].text(), route["action"].text(), &hops);
            }
        }
        let mut members: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (port, lease) in leases {
            let subnet = &topology.subnets[&lease.subnet];
            let Some(vpc) = &subnet.vpc else { continue };
            let addresses = format!("{} {}", lease.mac, joined(&lease.addresses, " "));
            let row = self.add(SWITCH_PORT, &subnet.name, json!({"name": port, "addresses": addresses}));
            row.ids = vec![("pod", format!("{}/{}", lease.namespace, lease.holder)), ("ls", subnet.name.clone())];
            if let Some(node) = lease.node.as_deref().filter(|_| vpc == DEFAULT_VPC && subnet.provider == OVN) {
                members.entry(node).or_default().push(row.id.clone());
            }
            if let Some(hop) = &lease.north_gateway {
                let own = lease.addresses.iter().filter(|address| address.is_ipv4() == hop.is_ipv4());
                for address in own.filter(|_| vpc == DEFAULT_VPC) {
                    self.policy(
                        vpc,
                        29250,
                        &format!("{}.src == {address}", field(*hop)),
                        "reroute",
                        &[&hop.to_string()],
                    );
                }
            }
        }
        if let Some(join) = topology.subnets.get("join") {
            for (_, gateway) in &join.blocks {
                let everywhere = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
                self.add(ROUTE, DEFAULT_VPC, json!({"ip_prefix": everywhere, "nexthop": gateway}));
            }
            for node in NODES {
                self.node(node, members.remove(node.name).unwrap_or_default());
            }
        }
    }

    fn policy(&mut self, vpc: &str, priority: u64, matches: &str, action: &str, hops: &[&str]) -> &mut Row {
        self.add(
            POLICY,
            vpc,
            json!({"priority": priority, "match": matches, "action": action, "nexthops": ["set", hops]}),
        )
    }

    /// Joins a switch to a router. `addresses` has one for each of the subnet's blocks.
    fn link(&mut self, vpc: &str, subnet: &Subnet, [port, peer]: [&str; 2], addresses: &[IpAddr]) -> &mut Row {
        let options = json!(["map", [["router-port", port]]]);
        self.add(
            SWITCH_PORT,
            &subnet.name,
            json!({"name": peer, "type": "router", "addresses": "router", "options": options}),
        );
        let networks =
            subnet.blocks.iter().zip(addresses).map(|((block, _), own)| format!("{own}/{}", block.prefix_len()));
        self.add(
            ROUTER_PORT,
            vpc,
            json!({"name": port, "mac": mac(port), "networks": ["set", networks.collect::<Vec<_>>()]}),
        )
    }

    /// Stock OVN runs BFD only on a port that one chassis hosts, and gates a next hop only by a session on the port that
    /// leads to it. So this is a second port on the subnet, which reroutes use and nothing else does.
    fn bfd_port(&mut self, vpc: &str, port: &BfdPort) {
        let BfdPort { name, subnet, addresses, nodes } = port;
        // A reroute takes the first port whose network holds the next hop, in the order of UUIDs.
        let uuid = format!("00000000-0000-4000-8000-{:.12}", sha256(name.as_bytes()));
        self.link(vpc, subnet, [name, &format!("{}-{name}", subnet.name)], addresses).uuid = Some(uuid);
        let host = nodes.first().map_or(CONTROL.name, String::as_str);
        self.add(CHASSIS, name, json!({"name": format!("{name}-{host}"), "chassis_name": host, "priority": 1}));
        // Longer prefixes keep all other traffic on the subnet's own port.
        let halves = subnet.blocks.iter().flat_map(|(block, _)| block.subnets(block.prefix_len() + 1));
        for half in halves.flatten() {
            self.add(ROUTE, vpc, json!({"ip_prefix": half, "output_port": subnet.router_port()}));
        }
    }

    /// A private subnet takes traffic from itself, from nodes, and to and from its `allowSubnets`.
    fn private(&mut self, subnet: &Subnet) -> Vec<String> {
        let mut acls = vec![(1000, "ip".to_owned(), "drop")];
        let allowed = subnet.spec["allowSubnets"].items().iter().filter_map(|entry| entry.text().parse::<IpNet>().ok());
        for (own, gateway) in &subnet.blocks {
            let (ip, nodes) = (field(*gateway), if gateway.is_ipv4() { "100.64.0.0/16" } else { "fd00:100:64::/112" });
            acls.push((3000, format!("{ip}.src == {nodes}"), "allow-related"));
            for other in allowed.clone().chain([*own]).filter(|other| field(other.addr()) == ip) {
                let either =
                    format!("({ip}.src == {own} && {ip}.dst == {other}) || ({ip}.src == {other} && {ip}.dst == {own})");
                acls.push((1001, either, "allow-related"));
            }
        }
        acls.iter()
            .map(|(priority, matches, action)| self.acl(&subnet.name, "to-lport", *priority, matches, action))
            .collect()
    }

    fn subnet(&mut self, vpc: &str, subnet: &Subnet, balancers: &[String]) {
        let name = &subnet.name;
        let acls = if subnet.spec["private"] == true { self.private(subnet) } else { Vec::new() };
        let balancers = if vpc == DEFAULT_VPC && subnet.is_load_balanced() { balancers } else { &[] };
        self.add(SWITCH, "", json!({"name": name})).references =
            vec![("acls", acls), ("load_balancer", balancers.to_vec())];
        let gateways: Vec<IpAddr> = subnet.blocks.iter().map(|block| block.1).collect();
        self.link(vpc, subnet, [&subnet.router_port(), &format!("{name}-{vpc}")], &gateways);
        for (network, gateway) in &subnet.blocks {
            let matches = format!("{}.dst == {network}", field(*gateway));
            self.policy(vpc, 31000, &matches, "allow", &[]).ids.push(("subnet", name.clone()));
            if vpc != DEFAULT_VPC {
                self.add(ROUTE, vpc, json!({"policy": "src-ip", "ip_prefix": network, "nexthop": gateway}));
            }
        }
    }

    fn node(&mut self, node: Host, members: Vec<String>) {
        let addresses = format!("{} {}", node.join_mac(), joined(node.join(), " "));
        self.add(SWITCH_PORT, "join", json!({"name": format!("node-{}", node.name), "addresses": addresses}));
        let group = format!("node.{}", node.name);
        self.add(GROUP, "", json!({"name": group})).references = vec![("ports", members)];
        for hop in node.join() {
            let ip = field(hop);
            let to_node = (30000, format!("{ip}.dst == {}", node.address_like(hop)));
            for (priority, matches) in [to_node, (29000, format!("{ip}.src == ${group}_{ip}"))] {
                let row = self.policy(DEFAULT_VPC, priority, &matches, "reroute", &[&hop.to_string()]);
                row.ids.push(("node", node.name.into()));
            }
        }
    }
}
