//! The kinds that Postern admits. A module adds a line to [`ADMITTED`] for each of its own.

use serde_json::Value;

use crate::{
    api::{
        Cluster, Findings,
        gateway::{self, KUBE_OVN, V1, v2::Gateway},
        views::{
            AntreaGateway, Attachment, KubeOvnGateway, Namespace, Network, NetworkPolicy, Node, Pod, Pool,
            ServiceExport, Slice, Subnet, Vpc,
        },
    },
    cli::live::Shelf,
    egress::admit,
    networks,
};

pub const ADMITTED: &[Admitted] = &[
    Admitted { shelf: GATEWAYS, reads: AROUND_GATEWAYS, review: gateway },
    Admitted { shelf: KUBE_OVN_GATEWAYS, reads: AROUND_GATEWAYS, review: gateway },
    Admitted { shelf: Shelf::namespaced::<Network>(), reads: &[Shelf::global::<Subnet>()], review: network },
    Admitted { shelf: Shelf::namespaced::<AntreaGateway>(), reads: &[], review: antrea_gateway },
    Admitted { shelf: Shelf::namespaced::<ServiceExport>(), reads: &[Shelf::namespaced::<Slice>()], review: export },
];

pub struct Admitted {
    /// The kind. Every version of its group goes to `review`.
    pub shelf: Shelf,
    /// The other kinds that its rules look at.
    pub reads: &'static [Shelf],
    /// Does as the webhooks do: fills in defaults, judges, and leaves the object in its table's version.
    pub review: fn(&mut Value, &Context) -> Findings,
}

pub struct Context<'a> {
    /// The stored object that this one would replace, in its table's version.
    pub old: Option<&'a Value>,
    pub cluster: &'a Cluster,
    pub egress: &'a admit::Config,
    /// Whether each annotated node has an Antrea Gateway.
    pub per_node: bool,
}

pub const GATEWAYS: Shelf = Shelf::namespaced::<Gateway>();
const KUBE_OVN_GATEWAYS: Shelf = Shelf::namespaced::<KubeOvnGateway>();
pub const AROUND_GATEWAYS: &[Shelf] = &[
    GATEWAYS,
    KUBE_OVN_GATEWAYS,
    Shelf::global::<Vpc>(),
    Shelf::global::<Subnet>(),
    Shelf::global::<Pool>(),
    Shelf::namespaced::<Attachment>(),
    Shelf::global::<Namespace>(),
    Shelf::global::<Node>(),
    Shelf::namespaced::<NetworkPolicy>(),
    Shelf::namespaced::<Pod>(),
];

fn gateway(object: &mut Value, &Context { old, cluster, egress, .. }: &Context) -> Findings {
    let version = object["apiVersion"].as_str().unwrap_or_default().to_owned();
    let old = old.map(|old| gateway::convert(old.clone(), &version).unwrap_or_else(|_| old.clone()));
    admit::defaults(object, old.as_ref(), cluster, egress);
    let mut findings = admit::review(object, old.as_ref(), cluster, egress);
    if version == KUBE_OVN {
        // The webhook never sees these, because the API server has refused them by then.
        let mut ours = object.clone();
        ours["apiVersion"] = V1.into();
        findings.extend(admit::misfits(&ours).into_iter().filter(|misfit| misfit.message.starts_with("unknown field")));
    } else if let Ok(stored) = gateway::convert(object.clone(), gateway::V2) {
        *object = stored;
    }
    findings
}

fn network(object: &mut Value, &Context { old, cluster, .. }: &Context) -> Findings {
    networks::admit::defaults(object, old);
    networks::admit::review(object, old, networks::admit::World { cluster, router: networks::ROUTER, board: None })
}

fn antrea_gateway(object: &mut Value, context: &Context) -> Findings {
    crate::gateway_node::admit::review(object, context.old, context.cluster, context.per_node)
}

fn export(object: &mut Value, context: &Context) -> Findings {
    crate::exports::admit::review(object, context.old, context.cluster)
}
