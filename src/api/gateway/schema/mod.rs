//! The OpenAPI schemas of both versions, of `EgressPool` and of `FlowQuery`. Their descriptions are what `kubectl explain` prints.

mod bgp;
mod builder;
mod common;
mod destinations;
mod workload;

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use schemars::{JsonSchema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::json;

use self::builder::{Schema, between, boolean, choice, integer, list, map, object, opaque, string};
use self::common::{cidrs, name, requirement};
use super::{limits, status::Status, v1};
use crate::api::{egress_pool, flow_query};

pub static V1_SPEC: LazyLock<JSONSchemaProps> = LazyLock::new(|| v1_spec().0);
pub static V2_SPEC: LazyLock<JSONSchemaProps> = LazyLock::new(|| v2_spec().0);

/// The schema of a whole gateway that has the given spec.
pub fn gateway(spec: &JSONSchemaProps) -> JSONSchemaProps {
    let mut root = object()
        .field("spec", Schema(spec.clone()), "Which traffic the gateway takes, and where it leaves.")
        .field("status", derived::<Status>(), "What Postern last observed.")
        .required("spec");
    root.0.description =
        Some("Sends chosen pods' traffic out of the cluster through pods with known addresses.".into());
    root.0
}

/// The schema of a whole `EgressPool`.
pub fn egress_pool() -> JSONSchemaProps {
    // With a pattern, the API server would refuse a malformed address before the webhook could say how to write it.
    let addresses = list(string()).at_most(limits::POOL_ENTRIES).not_empty();
    let spec = object()
        .field("subnet", name().not_empty(), "The kube-ovn Subnet that has the addresses.")
        .field("addresses", addresses, "Networks or single addresses.")
        .field("namespaceSelector", selector(), "The namespaces whose gateways may use them. {} is every namespace.")
        .required("subnet")
        .required("addresses")
        .required("namespaceSelector");
    let mut root = object()
        .field("spec", spec, "The addresses, and who may use them.")
        .field("status", derived::<egress_pool::Status>(), "Who uses them.")
        .required("spec");
    root.0.description = Some("Keeps addresses for the gateways of some namespaces.".into());
    root.0
}

/// The schema of a whole `FlowQuery`.
pub fn flow_query() -> JSONSchemaProps {
    let mut root = object().field("spec", derived::<flow_query::Spec>(), "Which records are wanted.").field(
        "status",
        derived::<flow_query::Status>(),
        "The answer.",
    );
    root.0.description = Some("The question that `postern flows` asks. It is only ever created as a dry run.".into());
    root.0
}

fn derived<T: JsonSchema>() -> Schema {
    let without_defaults = RecursiveTransform(|schema: &mut schemars::Schema| drop(schema.remove("default")));
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.with_transform(without_defaults).into_generator().into_root_schema_for::<T>();
    schema.remove("$schema");
    schema.remove("title");
    Schema(serde_json::from_value(schema.to_value()).unwrap_or_else(|_| opaque().0))
}

fn selector() -> Schema {
    let mut selector = object().field("matchLabels", map(string()), "Labels that must all be present.").field(
        "matchExpressions",
        list(requirement("In, NotIn, Exists or DoesNotExist.")),
        "Requirements that must all hold.",
    );
    selector.0.x_kubernetes_map_type = Some("atomic".into());
    selector
}

/// `omitted` says which namespaces no selector stands for.
fn pods(omitted: &str) -> Schema {
    object().field("namespaceSelector", selector(), &format!("The pods' namespaces. If omitted, {omitted}.")).field(
        "podSelector",
        selector(),
        "The pods within those namespaces. If omitted, every pod.",
    )
}

/// Adds the subnet, addresses and pool of one side, under the given names.
fn side(parent: Schema, side: &str, [subnet, ips, pool]: [&str; 3]) -> Schema {
    let entry = string().at_most(limits::ADDRESS_TEXT);
    let parent = if side == "external" {
        let about = "The kube-ovn Subnet through which traffic leaves. Its provider must name a \
                     NetworkAttachmentDefinition, as <name>.<namespace> with an optional .ovn.";
        parent.field(subnet, name().not_empty(), about).required(subnet)
    } else {
        parent.field(subnet, name(), "The VPC's Subnet that holds the gateway pods. Defaults to its default subnet.")
    };
    let about_ips = format!(
        "Static addresses in the {side} subnet, at least one for each replica in each family used. An entry is one \
         address, or an IPv4 and an IPv6 address joined by a comma. Cannot be set with {pool}."
    );
    parent.field(ips, list(entry).at_most(limits::ADDRESSES), &about_ips).field(
        pool,
        name(),
        &format!("A kube-ovn IPPool of the {side} subnet to take addresses from."),
    )
}

/// The fields and rules that both versions have. `prefix` is a path below the spec.
///
/// The API server applies the schema before it asks the validating webhook, so a rule here hides all of the webhook's
/// findings. Only immutability is here, because the controller cannot check that afterwards.
fn shared(prefix: &str) -> Schema {
    let interval = || between(1, limits::BFD_INTERVAL_MS).or(1000);
    let bfd = object()
        .field("enabled", boolean(), "Whether to use BFD. Left out, it is used where the VPC has a BFD port. With true, the gateway is not Ready without one.")
        .field("minRX", interval(), "The shortest interval at which a gateway pod accepts packets, in milliseconds.")
        .field("minTX", interval(), "The shortest interval at which a gateway pod sends packets, in milliseconds.")
        .field("multiplier", between(1, u8::MAX).or(3), "How many packets in a row are missed before failover.");
    object()
        .field("vpc", name(), "The kube-ovn Vpc whose traffic is taken. Defaults to the cluster's own. Immutable.")
        .field("replicas", between(0, limits::REPLICAS).or(1), "The number of gateway pods.")
        .field(
            "trafficPolicy",
            choice(["Cluster", "Local"]),
            "Cluster uses any replica. Local prefers one on the pod's own node, and needs the default VPC.",
        )
        .field("bfd", bfd.or(json!({})), "Lets OVN itself notice a dead replica and stop using it.")
        .field("bgpConf", name(), "A kube-ovn BgpConf that names the BGP peers, in place of v2's bgp.")
        // Not orValue: the API server's cost estimate loses a string's maxLength through it, and refuses the CRD.
        .immutable("vpc", "!has(oldSelf.vpc) || oldSelf.vpc == ''")
        .immutable(prefix, "false")
}

/// Adds the lists of subnets, and of CIDRs under the name `field`.
fn ranges(entry: Schema, field: &str) -> Schema {
    entry.field("subnets", list(name().not_empty()).at_most(limits::RANGES), "Subnets of the VPC, taken whole.").field(
        field,
        cidrs(limits::RANGES),
        "Source networks or single addresses.",
    )
}

const SNAT: &str = "Whether these sources leave with the gateway's address. With false they keep their own, and false \
                    wins where entries overlap.";

fn v2_spec() -> Schema {
    let source = ranges(object(), "cidrs")
        .field(
            "pods",
            pods("the gateway's own; {} is every namespace"),
            "Pods, chosen by label. Cannot be set with subnets or cidrs.",
        )
        .field(
            "except",
            list(pods("every namespace")).at_most(limits::EXCEPTIONS),
            "Pods that this entry leaves out. With it, subnets and cidrs stand for the pods that have an address there.",
        )
        .field("snat", boolean().or(true), &format!("{SNAT} Always true for pods."));
    let flow_logs = object().field("enabled", boolean().or(false), "Whether to record connections.");
    let target = "An address and port among the destinations, as 203.0.113.7:443 or [2001:db8::7]:443.";
    let probe = object()
        .field("tcp", string().at_most(limits::ADDRESS_TEXT), target)
        .field(
            "periodSeconds",
            between(1, limits::PROBE_PERIOD_SECONDS).or(5),
            "The time between attempts. Three in a row must fail.",
        )
        .required("tcp");
    let names = ["subnet", "ips", "ipPool"];
    shared("workload.prefix")
        .field("internal", side(object(), "internal", names).or(json!({})), "The gateway pods' side in the VPC.")
        .field("external", side(object(), "external", names), "The gateway pods' side that faces out.")
        .field(
            "egressIPs",
            list(string().at_most(limits::ADDRESS_TEXT))
                .at_most(limits::EGRESS_ADDRESSES),
            "Addresses that belong to the gateway, and that sources leave with in place of a replica's own. They are in \
             the external subnet, unless BGP announces them. One replica holds them, and the others keep a copy of its \
             connections, so that these outlive it. A family that has no address here is not carried.",
        )
        .field("sources", list(source).not_empty().at_most(limits::SOURCES), "Whose traffic the gateway takes.")
        .field("destinations", destinations::schema(), "Which destinations it serves. Cluster traffic is never taken.")
        .field(
            "precedence",
            integer("int32").or(0),
            "Where gateways overlap, the higher wins. A tie goes to one that reaches beyond its own namespace, then \
             to the older, then by name.",
        )
        .field(
            "balancing",
            choice(["PerSource", "ECMP"]),
            "PerSource gives each source one replica, so losing a replica breaks only its own connections. ECMP \
             lets OVN spread connections, and moves some of them whenever the replicas change. It has no effect \
             with egressIPs.",
        )
        .field(
            "whenUnavailable",
            choice(["DropFromCreation", "Drop", "Bypass"]),
            "What happens to traffic while no replica serves. DropFromCreation drops it, but leaves it to any other \
             gateway until a replica has served. Drop drops it only once one has. Bypass leaves it to the next \
             gateway, or the usual way out.",
        )
        .field("flowLogs", flow_logs, "A record of each translated connection, which names its pod.")
        .field(
            "probe",
            probe,
            "A connection with which replicas test the way out and back, from the addresses that sources leave with. A \
             replica that alone fails it gives way to the others.",
        )
        .field(
            "bgp",
            bgp::schema(),
            "Routers that learn egressIPs from their holder, and sources with snat: false from every replica. No route \
             is taken from them.",
        )
        .field("workload", workload::fields(object()).or(json!({})), "The gateway pods.")
        .required("external")
        .required("sources")
}

fn v1_spec() -> Schema {
    let policy = ranges(object(), "ipBlocks").field("snat", boolean().or(false), SNAT);
    let mut spec = workload::fields(shared("prefix"))
        .field(
            "selectors",
            list(pods("every namespace")).at_most(limits::SOURCES),
            "Pods whose traffic is taken, always with SNAT.",
        )
        .field("policies", list(policy).at_most(limits::SOURCES), "Subnets and networks whose traffic is taken.");
    spec = side(spec, "internal", ["internalSubnet", "internalIPs", "internalIPPool"]);
    spec = side(spec, "external", ["externalSubnet", "externalIPs", "externalIPPool"]);
    for field in v1::UNSUPPORTED {
        let about = "A field of kube-ovn's that Postern does not support. Setting it is refused.";
        spec = spec.field(field, string(), about);
    }
    let log = opaque().field("enabled", boolean(), "Whether to record connections, as v2's flowLogs.enabled.");
    let conntrack = opaque().field("log", log, "Flow logs.");
    let observability = opaque().field("conntrack", conntrack, "Connections.");
    spec.field("observability", observability, "kube-ovn's field. What is not listed here is kept, and has no effect.")
}
