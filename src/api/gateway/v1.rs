//! `postern.dev/v1`, which has kube-ovn's field layout: how its spec maps onto that of v2.
//!
//! Both directions work on raw JSON, take any input, and return a note of what the other version cannot say.

use serde_json::{Map, Value, json};

use super::observability;

pub type Object = Map<String, Value>;

/// Fields that have one name in both versions.
const SHARED: [&str; 5] = ["vpc", "replicas", "trafficPolicy", "bfd", "bgpConf"];

/// A field's name in v1, and its parent and name in v2.
pub const MOVED: [(&str, &str, &str); 13] = [
    ("internalSubnet", "internal", "subnet"),
    ("internalIPs", "internal", "ips"),
    ("internalIPPool", "internal", "ipPool"),
    ("externalSubnet", "external", "subnet"),
    ("externalIPs", "external", "ips"),
    ("externalIPPool", "external", "ipPool"),
    ("prefix", "workload", "prefix"),
    ("image", "workload", "image"),
    ("nodeSelector", "workload", "nodeSelector"),
    ("tolerations", "workload", "tolerations"),
    ("resources", "workload", "resources"),
    ("podAntiAffinity", "workload", "podAntiAffinity"),
    ("bandwidth", "workload", "bandwidth"),
];

/// kube-ovn's fields that Postern declares only to refuse them by name.
pub const UNSUPPORTED: [&str; 1] = ["evpnConf"];

/// Fields that only v2 has.
pub const ADDED: [&str; 7] =
    ["egressIPs", "destinations", "precedence", "balancing", "whenUnavailable", "probe", "bgp"];

/// In a note: one item for each source entry, in v2's order. It is null for a policy, and for a selector holds what
/// stands beside `pods`.
const ORDER: &str = "order";

/// In a note: each `except` list, with its source entry and that entry's place. What [`up`] leaves under this name
/// belongs to an entry that has been edited through v1.
pub const EXCEPT: &str = "except";

/// For a field of [`ADDED`]: what a v1 gateway means, and v2's default.
fn implied(field: &str) -> Option<(Value, Value)> {
    match field {
        "precedence" => Some((json!(0), json!(0))),
        "balancing" => Some((json!("ECMP"), json!("PerSource"))),
        "whenUnavailable" => Some((json!("DropFromCreation"), json!("DropFromCreation"))),
        _ => None,
    }
}

fn carry(from: &mut Object, old: &str, to: &mut Object, new: &str) {
    if let Some(value) = from.remove(old) {
        to.insert(new.into(), value);
    }
}

fn object(value: Value) -> Object {
    if let Value::Object(fields) = value { fields } else { Object::new() }
}

fn list(value: Option<Value>) -> Vec<Value> {
    if let Some(Value::Array(items)) = value { items } else { Vec::new() }
}

/// Rewrites a policy as a source entry, or the reverse. The versions' defaults for `snat` differ, so it is written out.
fn range(entry: Value, old: &str, new: &str, snat: bool) -> Value {
    let (mut from, mut to) = (object(entry), Object::new());
    carry(&mut from, old, &mut to, new);
    carry(&mut from, "subnets", &mut to, "subnets");
    to.insert("snat".into(), from.remove("snat").unwrap_or(snat.into()));
    to.into()
}

fn beside_pods() -> Value {
    json!({"snat": true})
}

/// Turns a v1 spec, and the note that came with it, into a v2 spec and its note.
pub fn up(mut v1: Object, mut note: Object) -> (Object, Object) {
    let (mut v2, mut left) = (Object::new(), Object::new());
    for field in SHARED {
        carry(&mut v1, field, &mut v2, field);
    }
    for (old, parent, new) in MOVED {
        if let Value::Object(parent) = v2.entry(parent).or_insert_with(|| json!({})) {
            carry(&mut v1, old, parent, new);
        }
    }
    for field in ADDED {
        v2.extend(note.remove(field).or_else(|| Some(implied(field)?.0)).map(|value| (field.into(), value)));
    }
    for field in UNSUPPORTED {
        carry(&mut v1, field, &mut left, field);
    }
    if let Some((flow_logs, rest)) = v1.remove(observability::FIELD).map(observability::split) {
        v2.extend(flow_logs.map(|it| (observability::FLOW_LOGS.into(), it)));
        left.extend(rest.map(|it| (observability::FIELD.into(), it)));
    }

    let [mut selectors, mut policies] = ["selectors", "policies"].map(|field| {
        if v1.get(field) == Some(&json!([])) {
            left.insert(field.into(), json!([]));
        }
        list(v1.remove(field)).into_iter()
    });
    let from_policy = |policy| range(policy, "ipBlocks", "cidrs", false);
    let from_selector = |pods, beside| {
        let mut entry = object(beside);
        entry.insert("pods".into(), pods);
        Value::from(entry)
    };
    // The lists may have been edited since the note was written, so it only orders the entries that are there.
    let mut sources: Vec<Value> = (list(note.remove(ORDER)).into_iter())
        .filter_map(|beside| match beside {
            Value::Null => policies.next().map(from_policy),
            beside => selectors.next().map(|pods| from_selector(pods, beside)),
        })
        .collect();
    sources.extend(selectors.map(|pods| from_selector(pods, beside_pods())));
    sources.extend(policies.map(from_policy));
    let orphans = restore_exceptions(&mut sources, list(note.remove(EXCEPT)));
    left.extend((!orphans.is_empty()).then(|| (EXCEPT.into(), orphans.into())));
    v2.insert("sources".into(), sources.into());
    (v2, left)
}

/// Gives each list to the entry that it was taken from, wherever that is now. Returns those that have none.
fn restore_exceptions(sources: &mut [Value], mut noted: Vec<Value>) -> Vec<Value> {
    noted.retain(|item| {
        let before = item["at"].as_u64().and_then(|at| usize::try_from(at).ok());
        let place = before.into_iter().chain(0..sources.len()).find(|at| sources.get(*at) == Some(&item["source"]));
        place.map(|at| sources[at][EXCEPT] = item[EXCEPT].clone()).is_none()
    });
    noted
}

/// Turns a v2 spec, and the note that came with it, into a v1 spec and its note.
pub fn down(mut v2: Object, mut note: Object) -> (Object, Object) {
    let (mut v1, mut left) = (Object::new(), Object::new());
    for field in SHARED {
        carry(&mut v2, field, &mut v1, field);
    }
    for (new, parent, old) in MOVED {
        if let Some(Value::Object(parent)) = v2.get_mut(parent) {
            carry(parent, old, &mut v1, new);
        }
    }
    for field in ADDED {
        let (meaning, default) = implied(field).unzip();
        let value = v2.remove(field).or(default).filter(|value| Some(value) != meaning.as_ref());
        left.extend(value.map(|value| (field.into(), value)));
    }
    for field in UNSUPPORTED {
        carry(&mut note, field, &mut v1, field);
    }
    let joined = observability::join(v2.get(observability::FLOW_LOGS), note.remove(observability::FIELD));
    v1.extend(joined.map(|it| (observability::FIELD.into(), it)));

    let (mut selectors, mut policies, mut order) = (Vec::new(), Vec::new(), Vec::new());
    let mut exceptions = Vec::new();
    for (at, entry) in list(v2.remove("sources")).into_iter().enumerate() {
        let mut entry = object(entry);
        entry.entry("snat").or_insert(true.into());
        if let Some(except) = entry.remove(EXCEPT) {
            exceptions.push(json!({"at": at, "source": entry, EXCEPT: except}));
        }
        if let Some(pods) = entry.remove("pods") {
            selectors.push(pods);
            order.push(entry.into());
        } else {
            policies.push(range(entry.into(), "cidrs", "ipBlocks", true));
            order.push(Value::Null);
        }
    }
    left.extend((!exceptions.is_empty()).then(|| (EXCEPT.into(), exceptions.into())));
    if order.iter().take(selectors.len()).any(|beside| *beside != beside_pods()) {
        left.insert(ORDER.into(), order.into());
    }
    for (field, entries) in [("selectors", selectors), ("policies", policies)] {
        if !entries.is_empty() || note.contains_key(field) {
            v1.insert(field.into(), entries.into());
        }
    }
    (v1, left)
}
