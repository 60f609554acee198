use super::*;

const ONLY_ADMINS: &str = "only someone who may create gateways in every namespace";

const RIGHTS: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenant, namespace: admission}
rules:
  - apiGroups: [postern.dev, kubeovn.io]
    resources: [vpcegressgateways, vpcegressgateways/scale, vpc-egress-gateways]
    verbs: ['*']
  - {apiGroups: [kubeovn.io], resources: [subnets], resourceNames: [ovn-default, external], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant, namespace: admission}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: tenant}]
";

/// A gateway for some pods of the tenant's own namespace, with a merge patch.
fn own(version: &str, patch: &Value) -> Value {
    let mut spec = json!({"sources": [{"pods": {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "admission"}},
        "podSelector": {"matchLabels": {"admission": "tenant"}},
    }}]});
    json_patch::merge(&mut spec, patch);
    idle(version, "mine", spec)
}

/// The stage, where the tenant has created the gateway `mine`.
fn open() -> Result<Stage> {
    let stage = Stage::open()?;
    stage.output(&["apply", "--filename=-"], RIGHTS)?;
    eventually("the tenant may create its own gateway", || {
        stage.kubectl("create --as=tenant", &own(V2, &json!({})))?.accepted()
    })?;
    Ok(stage)
}

#[test]
fn a_tenant_is_refused_every_way_beyond_its_namespace() -> Result<()> {
    let _turn = turn::alone();
    let stage = open()?;
    let selecting = |namespaces: Value| json!({"sources": [{"pods": {"namespaceSelector": namespaces}}]});
    let by_name = |operator: &str, names: &[&str]| {
        selecting(
            json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}]}),
        )
    };
    let selector = ["spec.sources[0].pods.namespaceSelector", "spec.selectors[0].namespaceSelector"];
    let annotation = format!("metadata.annotations[{CONVERSION}]");
    for (patch, fields, reason) in [
        (selecting(json!({})), selector, ONLY_ADMINS),
        (selecting(json!({"matchLabels": {"team": "mine"}})), selector, ONLY_ADMINS),
        (by_name("In", &["admission", "default"]), selector, ONLY_ADMINS),
        (by_name("NotIn", &["admission"]), selector, ONLY_ADMINS),
        (
            json!({"sources": [{"subnets": ["ovn-default"]}]}),
            ["spec.sources[0].subnets", "spec.policies[0].subnets"],
            ONLY_ADMINS,
        ),
        (
            json!({"sources": [{"cidrs": ["10.16.8.9"]}]}),
            ["spec.sources[0].cidrs", "spec.policies[0].ipBlocks"],
            ONLY_ADMINS,
        ),
        (json!({"precedence": 9}), ["spec.precedence", &annotation], ONLY_ADMINS),
        (json!({"workload": {"image": "example.com/mine"}}), ["spec.workload.image", "spec.image"], ONLY_ADMINS),
        (
            json!({"external": {"subnet": "admission-v4"}}),
            ["spec.external.subnet", "spec.externalSubnet"],
            "may not use subnet admission-v4",
        ),
    ] {
        for (version, field) in [V2, V1].into_iter().zip(fields) {
            let mut manifest = own(version, &patch);
            // A replacement can conflict with the controller's write of the status.
            eventually("it is refused", || {
                stage.kubectl("replace --as=tenant", &manifest)?.refused(&[(field, reason)])
            })?;
            manifest["metadata"]["name"] = json!("second");
            stage.kubectl("create --as=tenant", &manifest)?.refused(&[(field, reason)])?;
            stage.try_out(&manifest)?.refused(&[])?;
        }
    }
    Ok(())
}

#[test]
fn the_conversion_annotation_gives_a_tenant_nothing() -> Result<()> {
    let _turn = turn::alone();
    let stage = open()?;
    let before = stage.get(V2, "mine")?["spec"].take();
    let annotate = |version, note: Value| {
        stage.patch(version, "mine --as=tenant", &json!({"metadata": {"annotations": {CONVERSION: note.to_string()}}}))
    };
    let field = format!("metadata.annotations[{CONVERSION}]");
    annotate(V1, json!({"precedence": 9}))?.refused(&[(&field, ONLY_ADMINS)])?;
    let answer = annotate(V1, json!({"order": [{"cidrs": ["10.16.8.0/24"]}]}))?;
    answer.refused(&[(&field, "split it into two entries"), (&field, ONLY_ADMINS)])?;

    // Fields that a version has itself are never read from the annotation.
    annotate(V1, json!({"workload": {"image": "example.com/mine"}, "sources": [{"pods": {}}]}))?.accepted()?;
    annotate(V2, json!({"precedence": 9, "image": "example.com/mine"}))?.accepted()?;
    stage.patch(V1, "mine --as=tenant", &json!({"metadata": {"labels": {"a": "b"}}}))?.accepted()?;
    assert_eq!(stage.get(V2, "mine")?["spec"], before);
    Ok(())
}

#[test]
fn a_tenant_cannot_edit_or_scale_an_admins_gateway() -> Result<()> {
    let _turn = turn::alone();
    let stage = open()?;
    stage.create(&idle(V2, "wide", json!({})))?;
    let refusal = [("spec.sources[0].cidrs", ONLY_ADMINS)];
    stage.patch(V2, "wide --as=tenant", &json!({"spec": {"whenUnavailable": "Bypass"}}))?.refused(&refusal)?;
    let scale = |name| stage.run(&format!("scale {} {name} --as=tenant --dry-run=server --replicas=1", resource(V2)));
    scale("wide")?.refused(&refusal)?;
    scale("mine")?.refused(&[])
}

#[test]
fn on_kube_ovns_gateways_tenancy_only_warns() -> Result<()> {
    let _turn = turn::alone();
    let answer = open()?.kubectl("create --as=tenant", &idle(KUBE_OVN, "wide", json!({})))?;
    answer.warned("spec.policies[0].ipBlocks", ONLY_ADMINS)
}
