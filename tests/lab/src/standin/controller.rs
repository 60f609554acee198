//! The stand-in's daemon. Any change leads to one pass over everything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::ipam::{Cluster, Ipam};
use super::network_policies::Workloads;
use super::topology::Topology;
use super::transaction::{self, Present, TABLES, Wanted};
use super::{KUBECONFIG, OVN, joined, key};
use crate::addresses::{DEFAULT_VPC, Host};
use crate::api::{Api, Json, Kind};
use crate::northbound;

const WATCHED: [Kind; 10] = [
    Kind::VPC,
    Kind::SUBNET,
    Kind::IP_POOL,
    Kind::NAMESPACE,
    Kind::NODE,
    Kind::POD,
    Kind::SERVICE,
    Kind::ENDPOINT_SLICE,
    Kind::NETWORK_POLICY,
    Kind::VIP,
];
const FINALIZER: &str = "kubeovn.io/kube-ovn-controller";

/// Objects by namespace and name. A kind appears once it has been listed.
type Stores = Arc<Mutex<BTreeMap<Kind, BTreeMap<(Option<String>, Option<String>), Value>>>>;

pub fn run() -> Result<()> {
    let api = Api::connect(KUBECONFIG.as_ref())?;
    let stores = Stores::default();
    let (changed, wakeups) = mpsc::sync_channel(1);
    for kind in WATCHED {
        api.spawn(|client| watch(client, kind, stores.clone(), changed.clone()));
    }
    let mut controller =
        Controller { api: &api, ipam: Ipam::default(), swept: BTreeMap::new(), held: BTreeSet::new(), started: false };
    let mut pause = Duration::MAX;
    loop {
        wakeups.recv_timeout(pause).ok();
        // Changes come in bursts, and a pass costs the same for one as for many.
        std::thread::sleep(Duration::from_millis(30));
        let snapshot = {
            let stores = stores.lock();
            if stores.len() < WATCHED.len() {
                continue;
            }
            WATCHED.map(|kind| stores[&kind].values().cloned().collect())
        };
        let result = controller.pass(&snapshot).inspect_err(|error| eprintln!("{error:#}"));
        pause = Duration::from_secs(if result.is_ok() && !controller.ipam.has_refusals() { 30 } else { 1 });
    }
}

async fn watch(client: kube::Client, kind: Kind, stores: Stores, changed: mpsc::SyncSender<()>) {
    let (group, version) = kind.0.split_once('/').unwrap_or(("", kind.0));
    let resource = ApiResource::from_gvk_with_plural(&kube::core::GroupVersionKind::gvk(group, version, ""), kind.1);
    let api = kube::Api::<DynamicObject>::all_with(client, &resource);
    let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
    let name = |object: &DynamicObject| (object.metadata.namespace.clone(), object.metadata.name.clone());
    let slim = |mut object: DynamicObject| {
        object.metadata.managed_fields = None;
        json!(object)
    };
    let mut listed = BTreeMap::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => drop(listed.insert(name(&object), slim(object))),
            Ok(Event::InitDone) => drop(stores.lock().insert(kind, std::mem::take(&mut listed))),
            Ok(Event::Apply(object)) => {
                drop(stores.lock().entry(kind).or_default().insert(name(&object), slim(object)));
            }
            Ok(Event::Delete(object)) => drop(stores.lock().entry(kind).or_default().remove(&name(&object))),
            Err(error) => {
                eprintln!("watching {}: {error}", kind.1);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        changed.try_send(()).ok();
    }
}

struct Controller<'a> {
    api: &'a Api,
    ipam: Ipam,
    /// What each custom Vpc looked like when it was last swept.
    swept: BTreeMap<String, String>,
    /// The ports that had a pod in the last pass.
    held: BTreeSet<String>,
    started: bool,
}

impl Controller<'_> {
    /// OVN comes first: as with kube-ovn, an annotation or a status means that the rows exist.
    fn pass(&mut self, snapshot: &[Vec<Value>; 10]) -> Result<()> {
        let [vpcs, subnets, pools, namespaces, nodes, pods, services, slices, policies, vips] = snapshot;
        let topology = Topology::new(vpcs, subnets, nodes);
        let cluster = Cluster { topology: &topology, pools, namespaces };
        self.ipam.keep_reservations(vips);
        let served = self.ipam.update(&cluster, pods);
        let reserved = self.ipam.reserve(&cluster, vips);
        let mut wanted = Wanted::default();
        let balancers = wanted.balancers(services, slices);
        wanted.network(&topology, &self.ipam.leases, &balancers);
        let workloads = Workloads { namespaces, pods, leases: &self.ipam.leases };
        for policy in policies {
            wanted.network_policy(policy, &workloads);
        }
        self.write_rows(&wanted, &topology, vpcs)?;

        let mut outcome = Ok(());
        let mut write = |kind: Kind, object: &Value, pointer: &str, fields: Value| {
            if let Err(error) = self.write(kind, object, pointer, &fields) {
                outcome = Err(error.context(format!("cannot update {} {}", kind.1, object.name())));
            }
        };
        for vpc in vpcs {
            write(Kind::VPC, vpc, "/status", topology.vpc_status(vpc.name()));
            let in_use = subnets.iter().any(|subnet| subnet["spec"]["vpc"] == vpc.name());
            write(Kind::VPC, vpc, "/metadata", json!({"finalizers": in_use.then_some([FINALIZER])}));
        }
        for object in subnets {
            if let Some(subnet) = topology.subnets.get(object.name()) {
                write(Kind::SUBNET, object, "/spec", subnet.defaults());
            }
            write(Kind::SUBNET, object, "/status", topology.subnet_status(object.name()));
        }
        for (object, node) in nodes.iter().filter_map(|object| Some((object, Host::node(object.name())?))) {
            let annotations = json!({
                key(OVN, "allocated"): "true",
                key(OVN, "chassis"): node.name,
                key(OVN, "logical_switch"): "join",
                key(OVN, "ip_address"): joined(node.join(), ","),
                key(OVN, "port_name"): format!("node-{}", node.name),
            });
            write(Kind::NODE, object, "/metadata/annotations", annotations);
        }
        for (vip, addresses) in reserved {
            write(Kind::VIP, vip, "/spec", addresses.clone());
            write(Kind::VIP, vip, "/status", addresses);
        }
        for (pod, annotations) in served {
            match annotations {
                Ok(annotations) => write(Kind::POD, pod, "/metadata/annotations", annotations.into()),
                Err(error) => eprintln!("no address for {}: {error:#}", pod.name()),
            }
        }
        outcome
    }

    fn write_rows(&mut self, wanted: &Wanted, topology: &Topology, vpcs: &[Value]) -> Result<()> {
        let present = Present(northbound::select(&TABLES)?);
        let mut operations = wanted.operations(&present);
        operations.extend(transaction::at_start().into_iter().filter(|_| !self.started));
        let look = |vpc: &Value| format!("{} {}", vpc["metadata"]["resourceVersion"], topology.vpc_status(vpc.name()));
        let custom = vpcs.iter().filter(|vpc| vpc.name() != DEFAULT_VPC);
        let looks: BTreeMap<String, String> = custom.map(|vpc| (vpc.name().into(), look(vpc))).collect();
        for (vpc, _) in looks.iter().filter(|(vpc, look)| self.swept.get(*vpc) != Some(look)) {
            operations.extend(present.sweep(vpc));
        }
        let held = self.ipam.leases.iter().filter(|(_, lease)| lease.node.is_some());
        let held: BTreeSet<String> = held.map(|(port, _)| port.clone()).collect();
        let kept = self.held.difference(&held).filter(|port| self.ipam.leases.contains_key(*port));
        operations.extend(kept.filter_map(|port| present.leave_groups(port)));
        if !operations.is_empty() {
            northbound::transact(operations)?;
        }
        (self.swept, self.held) = (looks, held);
        if !std::mem::replace(&mut self.started, true) {
            // The lab waits for the words that kube-ovn logs at this point.
            eprintln!("Starting workers");
        }
        Ok(())
    }

    /// Merges `fields` into the part of the object at `pointer`, unless they are there.
    fn write(&self, kind: Kind, object: &Value, pointer: &str, fields: &Value) -> Result<()> {
        let part = object.pointer(pointer).unwrap_or(&Value::Null);
        if fields.as_object().into_iter().flatten().all(|(name, value)| part[name] == *value) {
            return Ok(());
        }
        let namespace = object["metadata"]["namespace"].text();
        // The UID keeps the patch from a newer object of the same name.
        let mut patch = json!({"metadata": {"uid": object["metadata"]["uid"]}});
        match pointer {
            "/status" => return self.api.patch_status(kind, namespace, object.name(), fields).map(drop),
            "/spec" => patch["spec"] = fields.clone(),
            "/metadata" => patch["metadata"]["finalizers"] = fields["finalizers"].clone(),
            _ => patch["metadata"]["annotations"] = fields.clone(),
        }
        self.api.patch(kind, namespace, object.name(), &patch).map(drop)
    }
}
