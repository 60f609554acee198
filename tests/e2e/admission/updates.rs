use super::*;

#[test]
fn vpc_and_prefix_cannot_change_in_our_group() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let change = json!({"spec": {"vpc": "admission-vpc", "internalSubnet": "admission-inner", "prefix": "a-"}});
    stage.patch(V1, "ours", &change)?.refused(&[("spec.vpc", "cannot change"), ("spec.prefix", "cannot change")])?;
    let change = json!({"spec": {"workload": {"prefix": "a-"}}});
    stage.patch(V2, "ours", &change)?.refused(&[("spec.workload.prefix", "cannot change")])?;
    stage
        .patch(KUBE_OVN, "theirs", &json!({"spec": {"vpc": "admission-vpc", "internalSubnet": "admission-inner"}}))?
        .refused(&[])
}

#[test]
fn scaling_needs_an_address_of_each_family_for_each_replica() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    for (index, version) in cases::VERSIONS.into_iter().enumerate() {
        let ips = [format!("198.51.100.21{index},2001:db8:1::21{index}"), format!("198.51.100.22{index}")];
        stage.create(&idle(version, &format!("scaled{index}"), json!({"external": {"ips": ips}})))?;
        let scale =
            |to| stage.run(&format!("scale {} scaled{index} --dry-run=server --replicas={to}", resource(version)));
        let field = if version == V2 { "spec.external.ips" } else { "spec.externalIPs" };
        scale(1)?.refused(&[])?;
        scale(2)?.refused(&[(field, "2 replicas need 2 IPv6 addresses, and 1 is listed")])?;
        if version != KUBE_OVN {
            let answer = scale(3)?;
            ensure!(
                answer.errors.concat().contains("3 replicas need 3 IPv4 addresses, and 2 are listed"),
                "{answer:#?}"
            );
        }
    }
    Ok(())
}

/// Stores a gateway, and then the subnet that proves its address wrong.
fn proved_wrong(stage: &Stage) -> Result<lab::Undo> {
    let mut manifest = idle(V2, "early", json!({"external": {"subnet": "admission-late", "ips": ["192.0.2.9"]}}));
    manifest["metadata"]["finalizers"] = json!(["example.com/hold"]);
    stage.create(&manifest)?;
    let spec = json!({"provider": "uplink.admission", "cidrBlock": "198.18.0.0/24", "gateway": "198.18.0.1"});
    let subnet =
        json!({"apiVersion": "kubeovn.io/v1", "kind": "Subnet", "metadata": {"name": "admission-late"}, "spec": spec});
    stage.hold(&subnet.to_string())
}

fn release(stage: &Stage) -> Result<()> {
    let patch = json!([{"op": "test", "path": "/metadata/finalizers/0", "value": "example.com/hold"}, {"op": "remove", "path": "/metadata/finalizers/0"}]);
    stage.run(&format!("patch {} early --type=json --patch={patch}", resource(V2)))?.refused(&[])
}

#[test]
fn an_old_error_blocks_neither_edits_nor_deletion() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let _subnet = proved_wrong(&stage)?;
    let edits = || {
        eventually("the old error is only a warning", || {
            let answer = stage.patch(V2, "early --dry-run=server", &json!({"spec": {"precedence": 1}}))?;
            answer.warned("spec.external.ips[0]", "already so before this change")
        })?;
        let answer = stage.patch(V2, "early", &json!({"spec": {"external": {"ips": ["192.0.2.9", "192.0.2.8"]}}}))?;
        answer.refused(&[("spec.external.ips[1]", "is outside subnet admission-late")])?;
        stage.run(&format!("delete {} early --wait=false", resource(V2)))?.refused(&[])
    };
    edits().and(release(&stage))
}

#[test]
fn the_controller_does_not_validate_what_the_webhook_would_refuse() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let _subnet = proved_wrong(&stage)?;
    release(&stage)?;
    eventually("the status gives the reason", || {
        let conditions = stage.get(V2, "early")?["status"]["conditions"].take();
        let found = conditions.as_array().into_iter().flatten().any(|condition| {
            let reason = "spec.external.ips[0]: 192.0.2.9 is outside subnet admission-late";
            (condition["type"] == "Validated" && condition["status"] == "False")
                && condition["message"].as_str().is_some_and(|message| message.contains(reason))
        });
        ensure!(found, "the conditions are {conditions}");
        Ok(())
    })
}

#[test]
fn kube_ovns_own_updates_are_never_refused() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let (wrong, name) = (json!({"spec": {"externalIPs": ["192.0.2.1"]}}), "theirs --dry-run=server");
    eventually("a user is refused", || {
        stage.patch(KUBE_OVN, name, &wrong)?.refused(&[("spec.externalIPs[0]", "gateway address")])
    })?;
    let kube_ovn = "--as=system:serviceaccount:kube-system:ovn --as-group=system:masters";
    stage.patch(KUBE_OVN, &format!("{name} {kube_ovn}"), &wrong)?.refused(&[])
}
