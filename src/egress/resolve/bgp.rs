//! A gateway's BGP peers, and what all of its replicas announce to them.

use agent::settings;

use super::Topology;
use crate::{
    api::{Cluster, net::NetSet},
    egress::{
        admit,
        problem::{Problem, Reason},
        spec::{Bgp, Spec},
    },
};

/// `None` for a gateway without BGP.
pub(super) fn resolve(
    spec: &Spec,
    (router, untranslated): (&str, &NetSet),
    cluster: &Cluster,
    topology: &Topology,
) -> Option<Result<settings::Bgp, Problem>> {
    let bgp = match spec.bgp.as_ref()? {
        Bgp::Own(bgp, _) => Ok(bgp.clone()),
        Bgp::Conf(name) => of_conf(name, spec, cluster)
            .map_err(|fault| Reason::BgpConfUnusable.because(format!("BgpConf {name}: {fault}"))),
    };
    Some(bgp.map(|bgp| settings::Bgp { prefixes: prefixes(router, untranslated, topology).networks().into(), ..bgp }))
}

fn of_conf(name: &str, spec: &Spec, cluster: &Cluster) -> Result<settings::Bgp, String> {
    let bgp = admit::bgp_of_conf(&cluster.bgp_confs.named(name).ok_or("it does not exist; create it")?.spec)?;
    let external = cluster.subnets.named(&spec.external.subnet).map(AsRef::as_ref);
    admit::unannounced(&bgp, &spec.egress_ips, external).map_or(Ok(bgp), Err)
}

/// A CIDR that holds subnets of the VPC stands for those. One such as 0.0.0.0/0 must not draw the network's other traffic.
fn prefixes(router: &str, untranslated: &NetSet, topology: &Topology) -> NetSet {
    let vpc = topology.vpc(router);
    let of_pods = vpc.subnets.iter().filter(|(name, _)| !topology.node_switches.contains(*name));
    let of_pods: NetSet = of_pods.flat_map(|(_, subnet)| &subnet.blocks).map(|block| block.network).collect();
    let elsewhere =
        untranslated.networks().iter().filter(|it| it.prefix_len() > 0 && vpc.ranges.touching(**it).is_empty());
    untranslated.intersection(&of_pods).networks().iter().chain(elsewhere).copied().collect()
}
