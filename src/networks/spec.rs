//! Reads a Network's text into segments, and says what is wrong with it.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use crate::{
    api::{
        Findings,
        net::Family,
        syntax::Quoted,
        views::{
            Network,
            ovn4nfv::{Spec, Subnet},
        },
    },
    ovn::Segment,
};

const CNI_TYPE: &str = "ovn4nfv";
/// The switches that ovn4nfv makes for itself.
const RESERVED: [&str; 2] = ["ovn4nfv-join", "ovn4nfvk8s-default-nw"];

pub fn list(family: Family) -> &'static str {
    if family == Family::V4 { "ipv4Subnets" } else { "ipv6Subnets" }
}

/// The path of a field of the one entry that counts.
pub fn path(family: Family, field: &str) -> String {
    format!("spec.{}[0].{field}", list(family))
}

pub fn switch_name(network: &str, family: Family) -> String {
    if family == Family::V4 { network.into() } else { format!("{network}v6") }
}

/// The subnet's first address after its own, with its length.
pub fn default_gateway(subnet: IpNet) -> Option<IpNet> {
    IpNet::new(subnet.hosts().find(|host| *host != subnet.network())?, subnet.prefix_len()).ok()
}

/// The segments whose subnet can be read. They are fit to be written only if nothing found is an error.
pub fn read(network: &Network) -> (Vec<Segment>, Findings) {
    let (Network { metadata, spec, .. }, mut findings) = (network, Findings::default());
    if RESERVED.contains(&metadata.name.as_str()) {
        findings.error("metadata.name", "ovn4nfv keeps a switch of this name for itself; choose another");
    }
    if spec.cni_type != CNI_TYPE {
        findings.error("spec.cniType", format!("{} is not supported; write {CNI_TYPE}", Quoted(&spec.cni_type)));
    }
    if spec.ipv4_subnets.is_empty() && spec.ipv6_subnets.is_empty() {
        findings.error("spec.ipv4Subnets", "a Network needs a subnet; add one here or to spec.ipv6Subnets");
    }
    let first = |family| segment(&metadata.name, family, spec.subnets(family).first()?, &mut findings);
    (Family::ALL.into_iter().filter_map(first).collect(), findings)
}

/// The fields that would have no effect. Admission refuses them, and a stored Network that has any keeps its rows.
pub fn unsupported(spec: &Spec) -> Findings {
    let mut findings = Findings::default();
    for family in Family::ALL.into_iter().filter(|family| spec.subnets(*family).len() > 1) {
        let message = "only one subnet of a family is supported; give each other one a Network of its own";
        findings.error(format!("spec.{}[1]", list(family)), message);
    }
    for (field, is_set) in [("spec.dns", !spec.dns.is_empty()), ("spec.routes", !spec.routes.is_empty())] {
        if is_set {
            findings.error(field, "is not supported, as nothing gives it to pods; remove it, and set it on the pods");
        }
    }
    if spec.ipv6_subnets.first().is_some_and(|subnet| !subnet.exclude_ips.trim().is_empty()) {
        let message = "is not supported, as OVN makes each IPv6 address from the port's MAC; remove it";
        findings.error(path(Family::V6, "excludeIps"), message);
    }
    findings
}

fn segment(name: &str, family: Family, entry: &Subnet, findings: &mut Findings) -> Option<Segment> {
    let subnet = subnet(family, &entry.cidr, findings)?;
    let gateway = gateway(subnet, &entry.gateway, findings).or_else(|| default_gateway(subnet))?;
    let (field, mut excluded) = (path(family, "excludeIps"), Vec::new());
    if family == Family::V4 {
        for word in entry.exclude_ips.split_whitespace() {
            match range(subnet, word) {
                Ok(range) => excluded.push(range),
                Err(message) => findings.error(&field, message),
            }
        }
    }
    let router_port = if family == Family::V4 { format!("rtos-{name}") } else { format!("rtosv6-{name}") };
    Some(Segment { switch: switch_name(name, family), router_port, gateway, excluded })
}

fn subnet(family: Family, text: &str, findings: &mut Findings) -> Option<IpNet> {
    let field = path(family, "subnet");
    // ovn-northd keeps a bit for each IPv4 address, and the smallest subnet must hold a gateway and a port.
    let (example, shortest, longest) =
        if family == Family::V4 { ("172.16.33.0/24", 8, 30) } else { ("fd00:33::/64", 8, 126) };
    let Some(typed) = text.parse::<IpNet>().ok().filter(|net| Family::of(net.addr()) == family) else {
        findings.error(field, format!("{} is not an {family} CIDR; write it like {example}", Quoted(text)));
        return None;
    };
    let subnet = typed.trunc();
    if !(shortest..=longest).contains(&subnet.prefix_len()) {
        findings.error(field, format!("the length of {typed} must be from {shortest} to {longest}"));
        return None;
    }
    if typed != subnet {
        findings.warn(&field, format!("{typed} has host bits set, and is read as {subnet}"));
    }
    if family == Family::V6 && subnet.prefix_len() > Segment::IPV6_PREFIX {
        findings.warn(field, "OVN hands out IPv6 addresses only from a /64 or more, so each port needs a static one");
    }
    Some(subnet)
}

fn gateway(subnet: IpNet, text: &str, findings: &mut Findings) -> Option<IpNet> {
    if text.is_empty() {
        return None;
    }
    let field = path(Family::of(subnet.addr()), "gateway");
    let (address, length) = text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
    let Ok(address) = address.parse::<IpAddr>() else {
        findings.error(field, format!("{} is not an address; leave it out to get the subnet's first", Quoted(text)));
        return None;
    };
    if !subnet.contains(&address) || address == subnet.network() || address.is_ipv4() && address == subnet.broadcast() {
        findings.error(field, format!("{address} is not a host address of {subnet}; leave it out to get the first"));
        return None;
    }
    let gateway = IpNet::new(address, subnet.prefix_len()).ok()?;
    if length.is_some_and(|length| length.parse() != Ok(subnet.prefix_len())) {
        findings.warn(field, format!("{} is read as {gateway}, with the subnet's length", Quoted(text)));
    }
    Some(gateway)
}

fn range(subnet: IpNet, word: &str) -> Result<(Ipv4Addr, Ipv4Addr), String> {
    let (first, last) = word.split_once("..").unwrap_or((word, word));
    let (Ok(first), Ok(last)) = (first.parse::<Ipv4Addr>(), last.parse::<Ipv4Addr>()) else {
        return Err(format!("{} is not an IPv4 address or FIRST..LAST; separate entries with spaces", Quoted(word)));
    };
    if first > last {
        Err(format!("{word} runs backwards; write {last}..{first}"))
    } else if [first, last].into_iter().all(|end| subnet.contains(&IpAddr::V4(end))) {
        Ok((first, last))
    } else {
        Err(format!("{word} is not within {subnet}; list only addresses of the subnet"))
    }
}
