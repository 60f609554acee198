use super::*;

/// Each line of the table in `docs/admission.md`.
#[test]
fn with_postern_scaled_to_zero_only_spec_changes_and_v1_wait() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    let _outage = stage.without_postern()?;
    let waits = |answer: Answer, reason: &str| {
        ensure!(!answer.accepted && answer.errors.concat().contains(reason), "wanted {reason:?}, got {answer:#?}");
        Ok(())
    };
    eventually("the webhook is gone", || waits(stage.try_out(&idle(V2, "new", json!({})))?, "failed calling webhook"))?;
    waits(stage.patch(V2, "ours", &json!({"spec": {"precedence": 1}}))?, "failed calling webhook")?;
    waits(stage.run(&format!("scale {} ours --replicas=1", resource(V2)))?, "failed calling webhook")?;
    waits(stage.run(&format!("get {} ours", resource(V1)))?, "conversion webhook")?;

    assert_eq!(stage.run("get pveg --output=name")?.accepted()?.output.trim(), "vpcegressgateway.postern.dev/ours");
    stage.patch(KUBE_OVN, "theirs", &json!({"spec": {"externalIPs": ["192.0.2.102"]}}))?.accepted()?;
    stage.create(&idle(KUBE_OVN, "new", json!({})))?;

    let metadata = json!({"finalizers": ["example.com/hold"], "labels": {"a": "b"}, "annotations": {"postern.dev/paused": "true"}});
    stage.patch(V2, "ours", &json!({"metadata": metadata}))?.accepted()?;
    stage.run("delete pveg ours --wait=false")?.accepted()?;
    stage.patch(V2, "ours", &json!({"metadata": {"finalizers": null}}))?.accepted()?;
    assert_eq!(stage.run("get pveg --output=name")?.accepted()?.output, "");
    Ok(())
}
