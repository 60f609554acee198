//! The two networks that a gateway's pods are attached to.

use crate::{
    api::{
        Cluster,
        net::Family,
        views::{Block, Provider, Subnet},
    },
    egress::{
        admit,
        problem::{Problem, Reason},
        spec::{Addresses, Side, Spec},
    },
};
use agent::settings::{self, Path};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolvedNetworks {
    /// Set where kube-ovn is not the primary network, so that the internal side is an attachment too.
    pub internal: Option<Provider>,
    pub external: Provider,
    /// One for each family that both sides have.
    pub paths: Vec<Path>,
}

impl ResolvedNetworks {
    pub fn new(spec: &Spec, cluster: &Cluster) -> Result<Self, Problem> {
        Self::look_up(spec, cluster).map_err(|message| Reason::ReconcileWorkloadFailed.because(message))
    }

    fn look_up(spec: &Spec, cluster: &Cluster) -> Result<Self, String> {
        if spec.internal.subnet.is_empty() {
            return Err(format!("Vpc {} has no default subnet; name an internal subnet", spec.vpc));
        }
        let inside = subnet("internal", &spec.internal, cluster)?;
        let outside = subnet("external", &spec.external, cluster)?;
        if !inside.routed {
            let name = &spec.internal.subnet;
            return Err(format!("internal Subnet {name} has no port on the VPC's router; give it a logical gateway"));
        }
        let internal = Provider::parse(&inside.provider);
        let external = Provider::parse(&outside.provider).ok_or_else(|| {
            format!("external Subnet {} needs a provider of the form <nad>.<namespace>", spec.external.subnet)
        })?;
        for Provider { attachment, .. } in internal.iter().chain([&external]) {
            if cluster.attachments.get(attachment).is_none() {
                return Err(format!("NetworkAttachmentDefinition {attachment} does not exist; create it"));
            }
        }
        let side = |Block { network, gateway }| settings::Side { network, gateway };
        // The gateway of an interconnected subnet is a physical router, which knows no way into the VPC.
        let inward = |block: Block| {
            let router = inside.interconnection.iter().copied().find(|address| block.network.contains(address));
            side(Block { gateway: router.unwrap_or(block.gateway), ..block })
        };
        let path =
            |family| Some(Path { internal: inward(inside.block(family)?), external: side(outside.block(family)?) });
        // A family without an egress address would leave with a pod's own.
        let has_address =
            |family: &Family| spec.egress_ips.is_empty() || spec.egress_ips.iter().any(|it| Family::of(*it) == *family);
        let paths: Vec<Path> = Family::ALL.into_iter().filter(has_address).filter_map(path).collect();
        if paths.is_empty() {
            return Err(format!(
                "Subnets {} and {} share no address family",
                spec.internal.subnet, spec.external.subnet
            ));
        }
        Ok(Self { internal, external, paths })
    }
}

fn subnet<'a>(role: &str, side: &Side, cluster: &'a Cluster) -> Result<&'a Subnet, String> {
    let name = &side.subnet;
    let subnet = cluster
        .subnets
        .named(name)
        .ok_or_else(|| format!("{role} Subnet {name} does not exist; create it, or correct the name"))?;
    let Addresses::Pool(pool) = &side.addresses else { return Ok(subnet) };
    let found = cluster.pools.named(pool);
    let found = found.ok_or_else(|| format!("{role} IPPool {pool} does not exist; create it in Subnet {name}"))?;
    admit::unusable_pool(found, subnet).map_or(Ok(subnet), |reason| Err(format!("{role} IPPool {pool} {reason}")))
}
