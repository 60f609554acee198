//! The pages' manifests and the examples, before the real API server.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use lab::{Json, Kind, Lab, NODES, OUTSIDE_V4, Scope, Undo};
use serde_json::{Value, json};

use super::{
    ledger,
    pages::{self, Block},
};
use crate::egress::until_carried;
use crate::turn;

/// A gateway of the examples, and a pod that it must carry: its namespace's, with `app=api` and this address.
const CARRIED: [(&str, &str, Option<&str>); 7] = [
    ("archive", "routed", None),
    ("batch", "batch", Some("10.16.8.8,fd00:10:16::808")),
    ("billing", "partner", None),
    ("network", "catch-all", None),
    ("payments", "payments", None),
    ("reports", "edge", None),
    ("shop", "exit", None),
];

fn objects(blocks: &[Block]) -> Result<Vec<Value>> {
    let documents = blocks.iter().flat_map(|block| block.text.split("\n---\n").map(move |text| (block, text)));
    documents.map(|(block, text)| serde_saphyr::from_str(text).with_context(|| block.to_string())).collect()
}

/// Creates the namespaces that `objects` name.
fn scopes(lab: &Lab, objects: &[Value]) -> Result<BTreeMap<String, Scope>> {
    let names: BTreeSet<_> = objects.iter().filter_map(|object| object["metadata"]["namespace"].as_str()).collect();
    let names = names.into_iter().filter(|name| !["default", "kube-system"].contains(name));
    names.map(|name| Ok((name.to_owned(), lab.scope_named(name)?))).collect()
}

fn label_edge_nodes(lab: &Lab) -> Result<Undo> {
    let lab = lab.clone();
    let label = move |value: Value| {
        let patch = json!({"metadata": {"labels": {"example.com/edge": value}}});
        NODES[..2].iter().try_for_each(|node| lab.api().patch(Kind::NODE, "", node.name, &patch).map(drop))
    };
    let again = label.clone();
    let undo = Undo::new(move || again(Value::Null));
    label(json!("true"))?;
    Ok(undo)
}

#[test]
fn the_api_server_accepts_every_manifest_and_the_examples_carry_traffic_together() -> Result<()> {
    // Its gateways fill the machine, and one has 100 ms timers, whose election flaps if other labs are busy too.
    let _turn = turn::quiet();
    let lab = turn::lab()?;
    let _edge = label_edge_nodes(&lab)?;
    let _exports = lab.define(&["serviceexports.networking.kubeslice.io"])?;
    let (_dns, _router) = (lab.cluster_dns()?, lab.router(None)?);
    let examples = pages::examples()?;
    let all = [ledger::manifests()?, examples.clone()].concat();
    let scopes = scopes(&lab, &objects(&all)?)?;
    for block in &all {
        lab.kubectl_with(&["apply", "--dry-run=server", "-f", "-"], &block.text).with_context(|| block.to_string())?;
    }

    // The lab has the network already, and no controller for kube-ovn's gateways.
    let mut ours = objects(&examples)?;
    ours.retain(|object| object["apiVersion"].text().starts_with("postern.dev/") && object["kind"] != "EgressPool");
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": ours}).to_string())?;
    for (namespace, _, address) in CARRIED {
        let pod = scopes[namespace].pod("client").label("app", "api");
        address
            .into_iter()
            .fold(pod, |pod, address| pod.annotation("ovn.kubernetes.io/ip_address", address))
            .create()?;
    }
    for object in &ours {
        lab.existing_gateway(object["metadata"]["namespace"].text(), object.name()).ready()?;
    }
    for (namespace, name, _) in CARRIED {
        let scope = &scopes[namespace];
        until_carried(&scope.running("client")?, &scope.existing_gateway(name), OUTSIDE_V4).context(namespace)?;
    }
    // Each waits for its pods to drain.
    std::thread::scope(|threads| {
        for scope in scopes.into_values() {
            threads.spawn(move || drop(scope));
        }
    });
    Ok(())
}
