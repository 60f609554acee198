//! The ServiceEntries and the VirtualService of an export in ingress mode. They live in the slice's namespace, where
//! no owner reference can reach, so each says in another way whose it is.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    names::{self, Names},
    offer::Offer,
    patch::replacing,
};
use crate::{
    api::ApiWrite,
    api::{
        Cluster, Key,
        views::{ExportedPod, ServiceEntry, Slice, VirtualService},
    },
};

const SERVICE: &str = "kubeslice-service";
const NAMESPACE: &str = "kubeslice-service-ns";
const SLICE: &str = "kubeslice-slice";

/// The export that an entry serves. Those of imports have the same labels, and another name.
pub fn entry_owner(entry: &ServiceEntry, cluster: &str) -> Option<Key> {
    let labels = &entry.metadata.labels;
    let export = Key::new(labels.get(NAMESPACE)?, labels.get(SERVICE)?);
    let local = entry.spec["hosts"][0].as_str()?.ends_with(&Names { export: &export, cluster }.pod(""));
    (local && entry.metadata.name.contains(&format!("-{}-ingress", export.namespace))).then_some(export)
}

pub fn route_owner(route: &VirtualService, cluster: &str) -> Option<Key> {
    let hosts = route.spec["hosts"].as_array()?;
    hosts.iter().filter_map(|host| names::export_of(host.as_str()?)).find(|export| {
        let names = Names { export, cluster };
        route.metadata.name == names.virtual_service() && hosts.contains(&names.ingress().into())
    })
}

/// Apart, so that a route is made before the hub advertises it and removed after.
#[derive(Default)]
pub struct Writes {
    pub make: Vec<ApiWrite>,
    pub remove: Vec<ApiWrite>,
    /// A VirtualService of the wanted name that belongs to something else.
    pub blocked_by: Option<Key>,
}

/// With no `offer`, everything goes.
pub fn writes(names: Names, offer: Option<&Offer>, cluster: &Cluster) -> Writes {
    let mut writes = Writes::default();
    let pods = offer.into_iter().flat_map(|offer| offer.pods.iter().map(move |pod| (&*pod.dns_name, (offer, pod))));
    let mut missing: BTreeMap<_, _> = pods.collect();
    let labelled =
        cluster.service_entries.iter().filter(|(_, it)| it.metadata.labels.get(SERVICE) == Some(&names.export.name));
    for (key, entry) in labelled.filter(|(_, it)| entry_owner(it, names.cluster).as_ref() == Some(names.export)) {
        let version = &entry.metadata.resource_version;
        match missing.remove(entry.spec["hosts"][0].as_str().unwrap_or_default()) {
            Some((offer, pod)) => writes.make.extend(correction(key, entry, offer, pod)),
            None if entry.metadata.is_terminating() => {}
            None => writes.remove.push(ApiWrite::delete::<ServiceEntry>(key, version)),
        }
    }
    for (offer, pod) in missing.into_values() {
        let key = Key::new(Slice::NAMESPACE, names.service_entry(&pod.name));
        writes.make.extend(match cluster.service_entries.get(&key) {
            // An edit has hidden whose it is, but the hash in its name tells.
            Some(entry) => correction(&key, entry, offer, pod),
            None => Some(ApiWrite::create::<ServiceEntry>(&key, service_entry(offer, pod))),
        });
    }

    let key = Key::new(Slice::NAMESPACE, names.virtual_service());
    let wanted = offer.and_then(virtual_service);
    let Some(route) = cluster.virtual_services.get(&key) else {
        writes.make.extend(wanted.map(|spec| {
            ApiWrite::create::<VirtualService>(&key, json!({"metadata": {"labels": owner_labels(names)}, "spec": spec}))
        }));
        return writes;
    };
    let (labels, version) = (&route.metadata.labels, &route.metadata.resource_version);
    let ours = route_owner(route, names.cluster).as_ref() == Some(names.export)
        || (labels.get(NAMESPACE), labels.get(SERVICE)) == (Some(&*names.export.namespace), Some(&*names.export.name));
    match wanted {
        Some(_) if !ours => writes.blocked_by = Some(key),
        Some(spec) if unordered(spec.clone()) != unordered(route.spec.clone()) => {
            writes.make.push(ApiWrite::patch::<VirtualService>(
                &key,
                version,
                json!({"spec": replacing(&route.spec, spec)}),
            ));
        }
        None if ours && !route.metadata.is_terminating() => {
            writes.remove.insert(0, ApiWrite::delete::<VirtualService>(&key, version));
        }
        _ => {}
    }
    writes
}

fn correction(key: &Key, entry: &ServiceEntry, offer: &Offer, pod: &ExportedPod) -> Option<ApiWrite> {
    let mut wanted = service_entry(offer, pod);
    let is_labelled = |name| entry.metadata.labels.get(name) == wanted["metadata"]["labels"][name].as_str();
    if wanted["spec"] == with_port_defaults(entry.spec.clone())
        && [SERVICE, NAMESPACE, SLICE].into_iter().all(is_labelled)
    {
        return None;
    }
    wanted["spec"] = replacing(&entry.spec, wanted["spec"].take());
    Some(ApiWrite::patch::<ServiceEntry>(key, &entry.metadata.resource_version, wanted))
}

fn owner_labels(Names { export, .. }: Names) -> Value {
    json!({SERVICE: export.name, NAMESPACE: export.namespace})
}

fn service_entry(offer: &Offer, pod: &ExportedPod) -> Value {
    let mut ports = Vec::<Value>::new();
    for port in &offer.spec.ports {
        // Istio wants each number once.
        let number = port.container_port;
        if !ports.iter().any(|earlier| earlier["number"] == number) {
            ports.push(json!({"name": port.name, "protocol": port.protocol, "number": number, "targetPort": number}));
        }
    }
    let mut labels = owner_labels(offer.names);
    labels[SLICE] = offer.spec.slice.clone().into();
    json!({
        "metadata": {"labels": labels},
        "spec": with_port_defaults(json!({
            "hosts": [pod.dns_name],
            "exportTo": ["."],
            "location": "MESH_INTERNAL",
            "resolution": "STATIC",
            "ports": ports,
            "endpoints": [{"address": pod.nsm_ip}],
        })),
    })
}

/// Istio wants a name for each port. KubeSlice leaves out what the export does, which is no reason for a write.
fn with_port_defaults(mut spec: Value) -> Value {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten().filter(|it| it.is_object()) {
        let protocol = text(&port["protocol"]).unwrap_or_else(|| "TCP".into());
        let name = text(&port["name"]).unwrap_or_else(|| format!("{}-{}", protocol.to_lowercase(), port["number"]));
        (port["name"], port["protocol"]) = (name.into(), protocol.into());
    }
    spec
}

/// KubeSlice lists pods in any order, and the first few get what is left of 100. This form of a spec hides that.
fn unordered(mut spec: Value) -> (Value, Vec<String>) {
    let mut weights = Vec::new();
    for pointer in ["/http/0/route", "/tcp/0/route"] {
        if let Some(route) = spec.pointer_mut(pointer).and_then(Value::as_array_mut) {
            weights.extend(route.iter_mut().filter_map(|it| Some(it.as_object_mut()?.remove("weight")?.to_string())));
            route.sort_by_cached_key(Value::to_string);
        }
    }
    weights.sort();
    (spec, weights)
}

fn virtual_service(Offer { names, spec, pods, .. }: &Offer) -> Option<Value> {
    let port = spec.ports.first().filter(|_| !pods.is_empty())?;
    let protocol = if spec.ports.len() == 1 && port.name.starts_with("http") { "http" } else { "tcp" };
    // Weights are relative, so past 100 pods each has 1 and none is left out.
    let (count, total) = (pods.len(), pods.len().max(100));
    let route = pods.iter().enumerate().map(|(at, pod)| {
        let weight = total / count + usize::from(at < total % count);
        json!({"destination": {"host": pod.dns_name, "port": {"number": port.container_port}}, "weight": weight})
    });
    Some(json!({
        "hosts": [names.ingress(), names.service()],
        "gateways": [format!("{}/{}-istio-ingressgateway", Slice::NAMESPACE, spec.slice)],
        "exportTo": ["."],
        protocol: [{"route": route.collect::<Vec<_>>()}],
    }))
}
