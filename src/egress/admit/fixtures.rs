//! For tests: a small cluster, and a generator of gateways that admission accepts in it.

#[path = "../../../tests/e2e/admission/cases.rs"]
pub mod cases;

use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use super::{Config, defaults};
use crate::api::{
    Cluster,
    gateway::{V2, convert},
};

/// The same cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() }
}

/// The lab's VPC, subnets and nodes, with the tables that admission reads marked whole.
pub fn lab() -> Cluster {
    let mut cluster = Cluster::default();
    add(&mut cluster, cases::documents(include_str!("../../../tests/e2e/admission/lab.yaml")));
    let Cluster { vpcs, subnets, pools, attachments, nodes, .. } = &mut cluster;
    for whole in [&mut vpcs.synced, &mut subnets.synced, &mut pools.synced, &mut attachments.synced, &mut nodes.synced]
    {
        *whole = true;
    }
    cluster
}

/// The lab with everything that the table of cases refers to.
pub fn world() -> Cluster {
    let mut cluster = lab();
    add(&mut cluster, cases::documents(cases::WORLD));
    cluster
}

/// Stores manifests, by default as created at the start of 2020.
pub fn add(cluster: &mut Cluster, manifests: impl IntoIterator<Item = Value>) {
    for mut manifest in manifests {
        if manifest["metadata"]["creationTimestamp"].is_null() {
            manifest["metadata"]["creationTimestamp"] = json!("2020-01-01T00:00:00Z");
        }
        assert!(cluster.insert_manifest(&manifest).unwrap(), "no table for {manifest}");
    }
}

/// An object of those fields that are present.
fn object<const N: usize>(fields: [(&'static str, BoxedStrategy<Option<Value>>); N]) -> BoxedStrategy<Value> {
    let fields: Vec<_> = fields.into_iter().map(|(name, value)| (Just(name), value)).collect();
    fields.prop_map(|fields| fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()).boxed()
}

fn always<T: serde::Serialize>(value: impl Strategy<Value = T> + 'static) -> BoxedStrategy<Option<Value>> {
    value.prop_map(|value| Some(json!(value))).boxed()
}

fn maybe<T: serde::Serialize + std::fmt::Debug>(
    value: impl Strategy<Value = T> + 'static,
) -> BoxedStrategy<Option<Value>> {
    option::of(value).prop_map(|value| value.map(|value| json!(value))).boxed()
}

fn cidr(v4: &'static str, v6: &'static str) -> impl Strategy<Value = String> {
    prop_oneof![
        (any::<u8>(), 20..=32u8).prop_map(move |(last, length)| format!("{v4}.{last}/{length}")),
        any::<u8>().prop_map(move |last| format!("{v4}.{last}")),
        (any::<u16>(), 112..=128u8).prop_map(move |(last, length)| format!("{v6}::{last:X}/{length}")),
    ]
}

fn selector() -> BoxedStrategy<Value> {
    let expression = select(vec![
        json!({"key": "tier", "operator": "In", "values": ["web", "db"]}),
        json!({"key": "tier", "operator": "NotIn", "values": ["db"]}),
        json!({"key": "example.com/a", "operator": "Exists"}),
        json!({"key": "app", "operator": "DoesNotExist", "values": []}),
    ]);
    object([
        ("matchLabels", maybe(btree_map("app|team", "[ab]", 0..2))),
        ("matchExpressions", maybe(vec(expression, 0..2))),
    ])
}

/// A source entry, in v2's layout.
pub fn source() -> BoxedStrategy<Value> {
    let pods = object([("namespaceSelector", maybe(selector())), ("podSelector", maybe(selector()))]);
    let cidrs = |least| vec(cidr("10.16.8", "fd00:10:16"), least..4);
    let subnets = || vec(Just("ovn-default"), 1..2);
    let except = || vec(Just(json!({"podSelector": {"matchLabels": {"app": "dns"}}})), 0..3);
    prop_oneof![
        object([("pods", always(pods)), ("cidrs", maybe(Just(json!([])))), ("except", maybe(except()))]),
        object([("subnets", always(subnets())), ("except", always(except()))]),
        object([("cidrs", always(cidrs(1))), ("subnets", maybe(subnets())), ("snat", maybe(any::<bool>()))]),
        object([("cidrs", maybe(cidrs(0))), ("subnets", always(subnets())), ("snat", maybe(any::<bool>()))]),
    ]
    .boxed()
}

fn addresses(replicas: u8, v4: &'static str, v6: &'static str) -> impl Strategy<Value = Vec<String>> {
    (0..4, 0..2u8).prop_map(move |(style, spare)| {
        let spell = |last| match style {
            0 => vec![format!("{v4}.{last}")],
            1 => vec![format!("{v6}::{last:X}")],
            2 => vec![format!("{v4}.{last}, {v6}::{last:x}")],
            _ => vec![format!("{v6}::{last:x}"), format!("{v4}.{last}")],
        };
        (10..10 + replicas + spare).flat_map(spell).collect()
    })
}

fn workload() -> BoxedStrategy<Value> {
    let term = select(vec![
        json!({"matchLabels": {"kubernetes.io/hostname": "node1"}}),
        json!({"matchExpressions": [{"key": "rack", "operator": "Lt", "values": ["3"]}]}),
        json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["node2"]}]}),
    ]);
    let toleration =
        select(vec![json!({"operator": "Exists"}), json!({"key": "a", "value": "b", "effect": "NoSchedule"})]);
    let rate = || select(vec![json!(0), json!(100), json!("25"), json!("1.5G"), json!(".5Mi")]);
    object([
        ("prefix", maybe(select(vec!["", "edge-", "a.b."]))),
        ("image", maybe(select(vec!["", "example.com/postern:1"]))),
        ("nodeSelector", maybe(vec(term, 0..3))),
        ("tolerations", maybe(vec(toleration, 0..3))),
        ("resources", maybe(select(vec![json!({}), json!({"requests": {"cpu": "10m"}, "limits": {"cpu": 1}})]))),
        ("podAntiAffinity", maybe(select(vec!["Required", "Preferred"]))),
        ("bandwidth", maybe(object([("ingress", maybe(rate())), ("egress", maybe(rate()))]))),
    ])
}

fn spec(replicas: u8) -> BoxedStrategy<Value> {
    let internal =
        object([("subnet", maybe(Just("ovn-default"))), ("ips", maybe(addresses(replicas, "10.16.9", "fd00:10:16")))]);
    let external =
        object([("subnet", always(Just("external"))), ("ips", maybe(addresses(replicas, "198.51.100", "2001:db8:1")))]);
    let destinations = object([
        ("include", maybe(vec(select(vec!["203.0.0.0/16", "2001:db8::/32", "0.0.0.0/0"]), 0..3))),
        ("exclude", maybe(vec(cidr("203.0.113", "2001:db8:2"), 0..3))),
    ]);
    let bfd = object([
        ("enabled", maybe(any::<bool>())),
        ("minRX", maybe(1..=3_600_000)),
        ("minTX", maybe(1..=3_600_000)),
        ("multiplier", maybe(1..=255)),
    ]);
    object([
        ("vpc", maybe(Just("ovn-cluster"))),
        ("replicas", always(Just(replicas))),
        ("internal", maybe(internal)),
        ("external", always(external)),
        ("sources", always(vec(source(), 1..5))),
        ("destinations", maybe(destinations)),
        ("precedence", maybe(-2..3)),
        ("balancing", maybe(select(vec!["PerSource", "ECMP"]))),
        ("trafficPolicy", maybe(select(vec!["Cluster", "Local"]))),
        ("whenUnavailable", maybe(select(vec!["Drop", "DropFromCreation", "Bypass"]))),
        ("bfd", maybe(bfd)),
        ("flowLogs", maybe(object([("enabled", maybe(any::<bool>()))]))),
        ("workload", maybe(workload())),
    ])
}

/// A v2 manifest, as its author would write it, that admission accepts in [`lab`].
pub fn manifest() -> impl Strategy<Value = Value> {
    let metadata = object([
        ("name", always(prop_oneof!["[a-z]{1,8}", "[a-z]{120}\\.[a-z]{132}"])),
        ("namespace", always(Just("admission"))),
        ("annotations", maybe(Just(json!({"example.com/a": "b"})))),
    ]);
    (metadata, (0..=10u8).prop_flat_map(spec)).prop_map(
        |(metadata, spec)| json!({"apiVersion": V2, "kind": "VpcEgressGateway", "metadata": metadata, "spec": spec}),
    )
}

/// A [`manifest`] with its defaults, as it is stored.
pub fn gateway() -> impl Strategy<Value = Value> {
    let cluster = lab();
    manifest().prop_map(move |mut manifest| {
        defaults(&mut manifest, None, &cluster, &Config::default());
        manifest
    })
}

/// Any JSON, leaning towards the words of a gateway.
pub fn noise() -> impl Strategy<Value = Value> {
    let words =
        "spec|metadata|annotations|postern.dev/conversion|sources|pods|cidrs|policies|selectors|order|internal|ips";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        prop_oneof![any::<i64>(), -2..300i64].prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        prop_oneof![
            ".{0,6}",
            "[0-9a-f:./, eEGi+-]{0,24}",
            r#"\{"(order|precedence|policies)":(\[(null|7|\{"snat":1\})\]|"")\}"#
        ]
        .prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 3, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(words, inner, 0..3).prop_map(|fields| fields.into_iter().collect()),
        ]
    })
}

fn pointers(value: &Value, at: &str, found: &mut Vec<String>) {
    found.push(at.into());
    for (name, field) in value.as_object().into_iter().flatten() {
        pointers(field, &format!("{at}/{}", name.replace('/', "~1")), found);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, &format!("{at}/{index}"), found);
    }
}

/// A gateway of any API version with some of its parts, or all of it, replaced by [`noise`].
pub fn damaged() -> impl Strategy<Value = Value> {
    (manifest(), 0..3usize, vec((any::<prop::sample::Index>(), noise()), 1..4)).prop_map(
        |(manifest, version, edits)| {
            let mut manifest = convert(manifest, cases::VERSIONS[version.min(1)]).unwrap();
            manifest["apiVersion"] = cases::VERSIONS[version].into();
            for (place, noise) in edits {
                let mut found = Vec::new();
                pointers(&manifest, "", &mut found);
                *manifest.pointer_mut(&found[place.index(found.len())]).unwrap() = noise;
            }
            manifest
        },
    )
}
