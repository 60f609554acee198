//! Whose an address is, as the `EgressPool`s say.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    Subject,
    listed::{ListedSide, external, sides},
    report::{FindingsBuilder, Quoted},
};
use crate::{
    api::{
        Cluster, Key, Severity,
        egress_pool::EgressPool,
        gateway::{status::Approval, v2},
        net::{Family, NetSet},
    },
    egress::spec::{Addresses, Spec},
};

/// What the pools of one subnet say to one namespace.
pub struct Ownership<'a> {
    granted: Vec<&'a EgressPool>,
    others: Vec<&'a EgressPool>,
}

fn only(address: IpAddr) -> NetSet {
    NetSet::from_iter([IpNet::from(address)])
}

impl<'a> Ownership<'a> {
    pub fn new(subnet: &str, namespace: &str, cluster: &'a Cluster) -> Self {
        let pools = cluster.egress_pools.iter().map(|(_, pool)| &**pool).filter(|pool| pool.spec.subnet == subnet);
        let labels = cluster.namespace_labels(namespace);
        let (granted, others) = pools.partition(|pool| pool.admits(&labels));
        Self { granted, others }
    }

    /// A pool that keeps any of `addresses` for other namespaces. Where pools overlap, that one wins.
    fn kept_by(&self, addresses: &NetSet) -> Option<&'a EgressPool> {
        let has_any = |pool: &&EgressPool| Family::ALL.into_iter().any(|it| pool.addresses.intersects(addresses, it));
        self.others.iter().copied().find(has_any)
    }

    pub fn is_anothers(&self, address: IpAddr) -> bool {
        self.others.iter().any(|pool| pool.addresses.contains(address))
    }

    pub(super) fn granted(&self) -> NetSet {
        self.granted.iter().flat_map(|pool| pool.addresses.networks()).copied().collect()
    }

    pub(super) fn allows(&self, addresses: Option<&NetSet>, approval: Approval) -> bool {
        let Some(addresses) = addresses else { return !approval.is_restricted() };
        self.kept_by(addresses).is_none()
            && (!approval.is_restricted() || addresses.without(&self.granted()).is_empty())
    }

    pub(super) fn allows_address(&self, address: IpAddr, approval: Approval) -> bool {
        self.allows(Some(&only(address)), approval)
    }
}

/// What one field of a side asks for.
pub(super) struct Request {
    pub field: String,
    /// How a message names it.
    pub title: String,
    /// `None` if they could be any.
    pub addresses: Option<NetSet>,
}

/// `None` for an IPPool that is not known, or lists nothing, as that may come to give any address.
fn of_ip_pool(name: &str, cluster: &Cluster) -> Option<NetSet> {
    cluster.pools.named(name).and_then(|pool| pool.addresses()).filter(|addresses| !addresses.is_empty())
}

/// One for each listed address, and one for the IPPool.
pub(super) fn requests(listed @ ListedSide { path, side, .. }: ListedSide, cluster: &Cluster) -> Vec<Request> {
    let each = listed.entries().map(|(field, address)| Request {
        field: field.to_string(),
        title: address.to_string(),
        addresses: Some(only(address)),
    });
    let of_pool = (!side.ip_pool.is_empty()).then(|| Request {
        field: format!("{path}.ipPool"),
        title: format!("an address that IPPool {} can give", Quoted(&side.ip_pool)),
        addresses: of_ip_pool(&side.ip_pool, cluster),
    });
    each.chain(of_pool).collect()
}

/// The rule that binds administrators too.
pub(super) fn check(subject: &Subject, report: &mut FindingsBuilder) {
    if subject.cluster.egress_pools.is_empty() {
        return;
    }
    let (namespace, severity) =
        (&subject.key.namespace, if subject.is_ours() { Severity::Error } else { Severity::Warning });
    for (subnet, side) in subject.subnets().into_iter().zip(sides(subject.spec)) {
        let ownership = Ownership::new(subnet, namespace, subject.cluster);
        for Request { field, title, addresses } in requests(side, subject.cluster) {
            let Some(pool) = addresses.and_then(|it| ownership.kept_by(&it)) else { continue };
            let name =
                if subject.is_for_tenant { "a pool".into() } else { format!("EgressPool {}", pool.metadata.name) };
            let message = format!(
                "{title} is in {name}, which does not admit namespace {namespace}; choose another, or change the pool's \
                 namespaceSelector"
            );
            report.add(severity, field, message);
        }
    }
}

/// The subnet in which a spec that was accepted has an address that it may use no longer.
pub fn withdrawn<'a>(key: &Key, spec: &'a Spec, approval: Approval, cluster: &Cluster) -> Option<&'a str> {
    let ownership = |subnet| Ownership::new(subnet, &key.namespace, cluster);
    let external = &spec.external.subnet;
    if spec.egress_ips.iter().any(|address| !ownership(external).allows_address(*address, approval)) {
        return Some(external);
    }
    let mut sides = [&spec.internal, &spec.external].into_iter();
    let side = sides.find(|side| {
        let addresses = match &side.addresses {
            Addresses::Any => return false,
            Addresses::Static(all) => Some(all.iter().flatten().copied().map(IpNet::from).collect()),
            Addresses::Pool(name) => of_ip_pool(name, cluster),
        };
        !ownership(&side.subnet).allows(addresses.as_ref(), approval)
    });
    side.map(|side| side.subnet.as_str())
}

/// Whether a replica still has an address that its gateway may not. Pods lag behind the `accepted` spec for as long as
/// the gateway waits, or its rollout is stuck. A drawn address does not count, as the next might be no better.
pub fn has_withdrawn_replica(gateway: &v2::Gateway, accepted: Option<(&Spec, Approval)>, cluster: &Cluster) -> bool {
    let present = &gateway.spec.external;
    let has_egress_ips = gateway.status.as_ref().is_some_and(|status| !status.egress_ips.is_empty());
    let (subnet, listed, approval) = match accepted.map(|(spec, it)| (&spec.external, &spec.external.addresses, it)) {
        Some((side, Addresses::Static(all), approval)) => (&side.subnet, all.concat(), approval),
        Some((side, Addresses::Pool(name), approval)) => {
            let given = of_ip_pool(name, cluster).unwrap_or_default();
            (&side.subnet, given.networks().iter().map(IpNet::addr).collect(), approval)
        }
        None => (&present.subnet, external(&gateway.spec).addresses().collect(), Approval::Inherited),
        Some((side, Addresses::Any, approval)) if has_egress_ips => (&side.subnet, Vec::new(), approval),
        Some((_, Addresses::Any, _)) => return false,
    };
    let ownership = Ownership::new(subnet, &gateway.key().namespace, cluster);
    // A dual-stack subnet draws an address of a family that is not listed.
    let is_asked = |address: &IpAddr| listed.iter().any(|it| it.is_ipv4() == address.is_ipv4());
    let members = gateway.status.iter().flat_map(|status| &status.members);
    let own = members.flat_map(|member| &member.external_ips).filter_map(|text| text.parse().ok()).filter(is_asked);
    let held = gateway.status.iter().flat_map(|status| &status.egress_ips).filter_map(|text| text.parse().ok());
    own.chain(held).any(|address| !ownership.allows_address(address, approval))
}
