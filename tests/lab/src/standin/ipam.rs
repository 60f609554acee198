//! The addresses of pods and Vips. Annotations and statuses are the record, so a restart loses nothing that they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::topology::{Subnet, Topology};
use super::{OVN, addresses, attachments, joined, key, mac};
use crate::addresses::DEFAULT_SUBNET;
use crate::api::Json;

/// The addresses of one interface.
#[derive(Clone, Debug)]
pub struct Lease {
    pub subnet: String,
    pub addresses: Vec<IpAddr>,
    pub mac: String,
    pub namespace: String,
    /// The name of the pod, or of its virtual machine.
    pub holder: String,
    /// The pod's UID, or `None` for a virtual machine, whose lease outlives its pods.
    pub uid: Option<String>,
    /// `None` while no pod holds it, and empty until that pod is scheduled.
    pub node: Option<String>,
    /// The next hop that the pod asks for in place of its node.
    pub north_gateway: Option<IpAddr>,
}

pub struct Cluster<'a> {
    pub topology: &'a Topology,
    pub pools: &'a [Value],
    pub namespaces: &'a [Value],
}

#[derive(Default)]
pub struct Ipam {
    /// By the name of the switch port.
    pub leases: BTreeMap<String, Lease>,
    /// By the UID of a Vip: its subnet and its addresses.
    reservations: BTreeMap<String, (String, Vec<IpAddr>)>,
    /// The last address that was chosen in each network. Like kube-ovn, it reuses a released one last.
    cursors: BTreeMap<IpNet, IpAddr>,
    /// The pods and Vips that could not be served, by their UID.
    refusals: BTreeMap<String, Refusal>,
}

/// Like kube-ovn, it tries again when the pod changes or after a delay that doubles, and not when an address is released.
struct Refusal {
    is_vip: bool,
    version: String,
    first: Instant,
    last: Instant,
}

type Annotations = Map<String, Value>;

impl Ipam {
    /// Releases and allocates, and returns the annotations that each pod should have.
    pub fn update<'a>(&mut self, cluster: &Cluster, pods: &'a [Value]) -> Vec<(&'a Value, Result<Annotations>)> {
        let finished = |pod: &Value| matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
        let mut pods: Vec<&Value> =
            pods.iter().filter(|pod| pod["spec"]["hostNetwork"] != true && !finished(pod)).collect();
        let uids: BTreeSet<&str> = pods.iter().map(|pod| pod["metadata"]["uid"].text()).collect();
        self.leases.retain(|_, lease| {
            lease.node = None;
            cluster.topology.subnets.contains_key(&lease.subnet)
                && match &lease.uid {
                    Some(uid) => uids.contains(uid.as_str()),
                    None => cluster.namespaces.iter().any(|namespace| namespace.name() == lease.namespace),
                }
        });
        pods.sort_by_key(|pod| pod.annotation(&key(OVN, "allocated")).is_empty());
        self.refusals.retain(|uid, it| it.is_vip || uids.contains(uid.as_str()));
        pods.into_iter().filter_map(|pod| Some((pod, self.if_due(pod, |ipam| ipam.serve(cluster, pod))?))).collect()
    }

    /// Releases the addresses of the Vips that are gone, and learns those of the others' statuses.
    pub fn keep_reservations(&mut self, vips: &[Value]) {
        let exists = |uid: &String| vips.iter().any(|vip| vip["metadata"]["uid"] == **uid);
        self.reservations.retain(|uid, _| exists(uid));
        self.refusals.retain(|uid, it| !it.is_vip || exists(uid));
        for vip in vips.iter().filter(|vip| !of_vip(&vip["status"]).is_empty()) {
            let reservation = (vip["spec"]["subnet"].text().into(), of_vip(&vip["status"]));
            self.reservations.insert(vip["metadata"]["uid"].text().into(), reservation);
        }
    }

    /// Returns each Vip that has its addresses, with those as its spec and its status should have them.
    pub fn reserve<'a>(&mut self, cluster: &Cluster, vips: &'a [Value]) -> Vec<(&'a Value, Value)> {
        let mut reserve = |vip: &'a Value| {
            let (uid, name) = (vip["metadata"]["uid"].text(), vip["spec"]["subnet"].text());
            if !self.reservations.contains_key(uid) {
                let (subnet, fixed) = (cluster.topology.subnets.get(name)?, joined(of_vip(&vip["spec"]), ","));
                let addresses = self.if_due(vip, |ipam| ipam.choose(cluster, subnet, [&fixed, ""]))?.ok()?;
                self.reservations.insert(uid.into(), (name.into(), addresses));
            }
            let of_family = |is_v4| joined(self.reservations[uid].1.iter().filter(|it| it.is_ipv4() == is_v4), "");
            Some((vip, json!({"v4ip": of_family(true), "v6ip": of_family(false)})))
        };
        vips.iter().filter_map(&mut reserve).collect()
    }

    pub fn has_refusals(&self) -> bool {
        !self.refusals.is_empty()
    }

    fn if_due<T>(&mut self, object: &Value, serve: impl FnOnce(&mut Self) -> Result<T>) -> Option<Result<T>> {
        let [uid, version] = ["uid", "resourceVersion"].map(|field| object["metadata"][field].text());
        if self.refusals.get(uid).is_some_and(|it| it.version == version && it.last.elapsed() < it.last - it.first) {
            return None;
        }
        let (result, last) = (serve(self), Instant::now());
        let first = self.refusals.remove(uid).map_or(last, |refusal| refusal.first);
        if result.is_err() {
            self.refusals.insert(
                uid.into(),
                Refusal { is_vip: object["spec"]["subnet"].is_string(), version: version.into(), first, last },
            );
        }
        Some(result)
    }

    fn serve(&mut self, cluster: &Cluster, pod: &Value) -> Result<Annotations> {
        let namespace = pod["metadata"]["namespace"].text();
        let machine = virtual_machine(pod);
        let holder = machine.unwrap_or(pod.name());
        let node = pod["spec"]["nodeName"].text();
        let mut annotations = Annotations::new();
        for subnet in cluster.subnets_for(pod)? {
            let provider = subnet.provider.as_str();
            let port = if provider == OVN {
                format!("{holder}.{namespace}")
            } else {
                format!("{holder}.{namespace}.{provider}")
            };
            let mut lease = match self.leases.remove(&port) {
                Some(lease) => lease,
                None => Lease {
                    subnet: subnet.name.clone(),
                    addresses: self.choose(
                        cluster,
                        subnet,
                        ["ip_address", "ip_pool"].map(|it| pod.annotation(&key(provider, it))),
                    )?,
                    mac: mac(&format!("{port} {}", machine.unwrap_or(pod["metadata"]["uid"].text()))),
                    namespace: namespace.into(),
                    holder: holder.into(),
                    uid: machine.is_none().then(|| pod["metadata"]["uid"].text().into()),
                    node: None,
                    north_gateway: None,
                },
            };
            lease.node = Some(node.into());
            // kube-ovn keeps the route when the annotation is removed.
            lease.north_gateway = pod.annotation(&key(provider, "north_gateway")).parse().ok().or(lease.north_gateway);
            let values = [
                ("allocated", Some("true".into())),
                ("ip_address", Some(joined(&lease.addresses, ","))),
                ("mac_address", subnet.vpc.is_some().then(|| lease.mac.clone())),
                ("cidr", Some(subnet.cidrs())),
                ("gateway", Some(subnet.gateways())),
                ("logical_switch", Some(subnet.name.clone())),
                ("logical_router", subnet.vpc.clone()),
                ("routed", (!node.is_empty()).then(|| "true".into())),
                ("virtualmachine", machine.map(String::from)),
            ];
            annotations
                .extend(values.into_iter().filter_map(|(name, value)| Some((key(provider, name), value?.into()))));
            self.leases.insert(port, lease);
        }
        Ok(annotations)
    }

    /// One address for each family: the stated one, or a free one of the named pool, or else of the subnet.
    fn choose(&mut self, cluster: &Cluster, subnet: &Subnet, [fixed, choices]: [&str; 2]) -> Result<Vec<IpAddr>> {
        let leases = self.leases.values().filter(|lease| lease.subnet == subnet.name);
        let mut used: BTreeSet<IpAddr> = leases.flat_map(|lease| lease.addresses.iter().copied()).collect();
        used.extend(subnet.blocks.iter().map(|block| block.1).chain(subnet.bfd_addresses()));
        used.extend(self.reservations.values().filter(|(name, _)| *name == subnet.name).flat_map(|(_, all)| all));
        let pool = cluster.pool(choices);
        let stated = match (fixed, choices) {
            ("", "") => Vec::new(),
            ("", _) if pool.is_some() => Vec::new(),
            ("", _) => first_free(choices, &used)?,
            _ => first_free(&format!("{fixed};"), &used)?,
        };
        for address in &stated {
            ensure!(subnet.blocks.iter().any(|block| block.0.contains(address)), "{address} is not in {}", subnet.name);
        }
        let pools = cluster.pools.iter().filter(|pool| pool["spec"]["subnet"] == subnet.name);
        let excluded = ranges(&subnet.spec["excludeIps"]);
        let reserved: Vec<_> = pools.flat_map(|pool| ranges(&pool["spec"]["ips"])).collect();
        let of_pool = pool.map(|pool| ranges(&pool["spec"]["ips"]));

        let mut pick = |network: IpNet| {
            if let Some(address) = stated.iter().find(|address| network.contains(*address)) {
                return Some(*address);
            }
            let free = |address: &IpAddr| {
                network.contains(address)
                    && ![network.network(), network.broadcast()].contains(address)
                    && !used.contains(address)
                    && !excluded.iter().any(|range| range.contains(address))
            };
            if let Some(ranges) = &of_pool {
                return ranges
                    .iter()
                    .filter(|range| network.contains(range.start()))
                    .cloned()
                    .flat_map(walk)
                    .find(free);
            }
            let cursor = self.cursors.get(&network).copied().unwrap_or(network.network());
            let mut candidates = walk(cursor..=network.broadcast()).skip(1).chain(walk(network.network()..=cursor));
            let address =
                candidates.find(|address| free(address) && !reserved.iter().any(|range| range.contains(address)))?;
            self.cursors.insert(network, address);
            Some(address)
        };
        subnet
            .blocks
            .iter()
            .map(|(network, _)| pick(*network).with_context(|| format!("no free address in {network}")))
            .collect()
    }
}

impl Cluster<'_> {
    fn pool(&self, name: &str) -> Option<&Value> {
        self.pools.iter().find(|pool| pool.name() == name)
    }

    /// The pod network's subnet, then that of each attachment that kube-ovn provides for.
    fn subnets_for(&self, pod: &Value) -> Result<Vec<&Subnet>> {
        let subnets = &self.topology.subnets;
        let namespace = pod["metadata"]["namespace"].text();
        let asked = |provider: &str| {
            let of_pool =
                self.pool(pod.annotation(&key(provider, "ip_pool"))).map(|pool| pool["spec"]["subnet"].text());
            Some(pod.annotation(&key(provider, "logical_switch"))).filter(|name| !name.is_empty()).or(of_pool)
        };
        let bound = subnets.values().find(|subnet| subnet.spec["namespaces"].items().contains(&namespace.into()));
        let name = asked(OVN).or(bound.map(|subnet| subnet.name.as_str())).unwrap_or(DEFAULT_SUBNET);
        let primary = subnets.get(name).filter(|subnet| subnet.provider == OVN);
        let mut found = vec![primary.with_context(|| format!("the pod network has no valid Subnet {name}"))?];
        for (namespace, name) in attachments(pod) {
            let providers = [format!("{name}.{namespace}"), format!("{name}.{namespace}.{OVN}")];
            let fits = |subnet: &&Subnet| {
                providers.contains(&subnet.provider) && asked(&subnet.provider).is_none_or(|name| name == subnet.name)
            };
            found.push(
                subnets.values().find(fits).with_context(|| format!("no Subnet provides for {namespace}/{name}"))?,
            );
        }
        Ok(found)
    }
}

/// The addresses in a Vip's spec or status.
fn of_vip(part: &Value) -> Vec<IpAddr> {
    ["v4ip", "v6ip"].into_iter().filter_map(|field| part[field].text().parse().ok()).collect()
}

fn virtual_machine(pod: &Value) -> Option<&str> {
    let owner =
        pod["metadata"]["ownerReferences"].items().iter().find(|owner| owner["kind"] == "VirtualMachineInstance");
    owner.map(|owner| owner["name"].text())
}

/// Entries are parted by `;`. Without one, commas part them, unless they join one address of each family.
fn first_free(choices: &str, used: &BTreeSet<IpAddr>) -> Result<Vec<IpAddr>> {
    let pair = matches!(addresses(choices).as_deref(), Ok([a, b]) if a.is_ipv4() != b.is_ipv4());
    let entries =
        choices.split(if choices.contains(';') || pair { ';' } else { ',' }).filter(|entry| !entry.is_empty());
    let entries: Vec<Vec<IpAddr>> = entries.map(addresses).collect::<Result<_>>()?;
    let free = entries.into_iter().find(|entry| !entry.iter().any(|address| used.contains(address)));
    free.with_context(|| format!("every address of {choices} is in use"))
}

/// Reads a list of addresses, CIDRs and `first..last` ranges.
fn ranges(list: &Value) -> Vec<RangeInclusive<IpAddr>> {
    let range = |text: &str| {
        if let Ok(network) = text.parse::<IpNet>() {
            return Some(network.network()..=network.broadcast());
        }
        let (low, high) = text.split_once("..").unwrap_or((text, text));
        Some(low.parse().ok()?..=high.parse().ok()?)
    };
    list.items().iter().filter_map(|item| range(item.text())).collect()
}

fn walk(range: RangeInclusive<IpAddr>) -> impl Iterator<Item = IpAddr> {
    let next = |address: &IpAddr| match address {
        IpAddr::V4(v4) => v4.to_bits().checked_add(1).map(|bits| Ipv4Addr::from_bits(bits).into()),
        IpAddr::V6(v6) => v6.to_bits().checked_add(1).map(|bits| Ipv6Addr::from_bits(bits).into()),
    };
    std::iter::successors(Some(*range.start()), next).take_while(move |address| range.contains(address))
}
