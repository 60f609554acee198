//! The kinds that Postern admits. A module adds a line to [`ADMITTED`] for each of its own.

use serde_json::Value;

use crate::{
    api::{
        Cluster, Findings, KindLoader,
        egress_pool::EgressPool,
        gateway::{self, KUBE_OVN, V1, v2::Gateway},
        views::{AntreaGateway, KubeOvnGateway, Network, Pod, ServiceExport, Slice, Subnet},
    },
    egress::{ADMISSION_INPUTS, admit},
    networks,
};

pub const ADMITTED: &[Admitted] = &[
    Admitted {
        loader: KindLoader::of::<Gateway>(),
        reads: &[ADMISSION_INPUTS, &[KindLoader::of::<Pod>()]],
        review: gateway,
    },
    Admitted {
        loader: KindLoader::of::<KubeOvnGateway>(),
        reads: &[ADMISSION_INPUTS, &[KindLoader::of::<Pod>()]],
        review: gateway,
    },
    Admitted { loader: KindLoader::of::<EgressPool>(), reads: &[ADMISSION_INPUTS], review: egress_pool },
    Admitted { loader: KindLoader::of::<Network>(), reads: &[&[KindLoader::of::<Subnet>()]], review: network },
    Admitted { loader: KindLoader::of::<AntreaGateway>(), reads: &[], review: antrea_gateway },
    Admitted { loader: KindLoader::of::<ServiceExport>(), reads: &[&[KindLoader::of::<Slice>()]], review: export },
];

pub struct Admitted {
    /// The kind. Every version of its group goes to `review`.
    pub loader: KindLoader,
    /// The other kinds that its rules look at.
    pub reads: &'static [&'static [KindLoader]],
    /// Does as the webhooks do: fills in defaults, judges, and leaves the object in its table's version.
    pub review: fn(&mut Value, &Context) -> Findings,
}

pub struct Context<'a> {
    /// The stored object that this one would replace, in its table's version.
    pub old: Option<&'a Value>,
    pub cluster: &'a Cluster,
    pub egress: &'a admit::Config,
}

fn gateway(object: &mut Value, &Context { old, cluster, egress, .. }: &Context) -> Findings {
    let version = object["apiVersion"].as_str().unwrap_or_default().to_owned();
    let old = old.map(|old| gateway::convert(old.clone(), &version).unwrap_or_else(|_| old.clone()));
    admit::defaults(object, old.as_ref(), cluster, egress);
    let mut findings = admit::review(object, old.as_ref(), cluster, egress);
    if version == KUBE_OVN {
        // The webhook never sees these, because the API server has refused them by then.
        let mut ours = object.clone();
        ours["apiVersion"] = V1.into();
        findings
            .extend(admit::schema_errors(&ours).into_iter().filter(|error| error.message.starts_with("unknown field")));
    } else if let Ok(stored) = gateway::convert(object.clone(), gateway::V2) {
        *object = stored;
    }
    findings
}

fn egress_pool(object: &mut Value, context: &Context) -> Findings {
    admit::egress_pool::review(object, context.old, context.cluster, context.egress)
}

fn network(object: &mut Value, &Context { old, cluster, .. }: &Context) -> Findings {
    networks::admit::defaults(object, old);
    networks::admit::review(object, old, networks::admit::World { cluster, router: networks::ROUTER, cache: None })
}

fn antrea_gateway(object: &mut Value, context: &Context) -> Findings {
    crate::gateway_node::admit::review(object, context.old, context.cluster)
}

fn export(object: &mut Value, context: &Context) -> Findings {
    crate::exports::admit::review(object, context.old, context.cluster)
}
