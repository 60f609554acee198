use super::*;

fn rich() -> Value {
    json!({
        "sources": [{"cidrs": ["10.16.8.0/24"], "snat": false}, {"pods": {"podSelector": {"matchLabels": {"admission": "rich"}}}}],
        "destinations": {"include": ["203.0.113.0/24"]},
        "balancing": "PerSource",
        "precedence": 5,
    })
}

#[test]
fn an_edit_through_v1_keeps_what_only_v2_says() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let mut spec = stage.create(&idle(V2, "rich", rich()))?["spec"].take();
    assert_eq!(stage.get(V1, "rich")?["spec"]["policies"], json!([{"ipBlocks": ["10.16.8.0/24"], "snat": false}]));

    stage.patch(V1, "rich", &json!({"spec": {"policies": [{"ipBlocks": ["10.16.9.0/24"]}]}}))?.accepted()?;
    spec["sources"][0]["cidrs"] = json!(["10.16.9.0/24"]);
    let stored = stage.get(V2, "rich")?;
    assert_eq!((&stored["spec"], &stored["metadata"]["annotations"][CONVERSION]), (&spec, &Value::Null));
    Ok(())
}

#[test]
fn a_v1_gateway_reads_back_as_written_and_keeps_kube_ovns_defaults() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let mut manifest = idle(V1, "old", json!({}));
    json_patch::merge(&mut manifest["spec"], &json!({"selectors": [], "policies": [{"ipBlocks": ["10.16.8.0/24"]}]}));
    let admitted = stage.kubectl("create --dry-run=server --output=json", &manifest)?.object()?;
    stage.create(&manifest)?;
    assert_eq!(stage.get(V1, "old")?["spec"], admitted["spec"]);
    let spec = stage.get(V2, "old")?["spec"].take();
    assert_eq!((&spec["balancing"], &spec["sources"][0]["snat"]), (&json!("ECMP"), &json!(false)));
    Ok(())
}

#[test]
fn server_side_apply_can_move_between_versions() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let apply = |manifest| stage.kubectl("apply --server-side", &manifest)?.accepted();
    apply(idle(V1, "moved", json!({})))?;
    apply(idle(V2, "moved", rich()))?;
    let spec = stage.get(V2, "moved")?["spec"].take();
    assert_eq!((&spec["precedence"], &spec["vpc"]), (&json!(5), &json!("ovn-cluster")));
    // The API server sees that the manifest still sets `sources`, so it would keep selectors that are only omitted.
    let mut back = idle(V1, "moved", json!({}));
    back["spec"]["selectors"] = json!([]);
    apply(back)?;
    assert_eq!(stage.get(V2, "moved")?["spec"]["sources"], json!([{"cidrs": ["10.16.8.0/24"], "snat": true}]));
    Ok(())
}

#[test]
fn the_status_is_the_same_in_both_versions() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let mut manifest = idle(V2, "paused", rich());
    manifest["metadata"]["annotations"] = json!({"postern.dev/paused": "true"});
    let spec = stage.create(&manifest)?["spec"].take();
    let status = json!({"served": true, "selectedPods": 7, "members": [{"pod": "a", "bfd": "Up"}]});
    let written = stage.patch(V1, "paused --subresource=status --output=json", &json!({"status": status}))?.object()?;
    let stored = stage.get(V2, "paused")?;
    stage.run(&format!("annotate {} paused postern.dev/paused-", resource(V2)))?.accepted()?;
    assert_eq!((&written["status"]["members"], &stored["status"]["served"]), (&status["members"], &json!(true)));
    assert_eq!(stored["spec"], spec);
    Ok(())
}
