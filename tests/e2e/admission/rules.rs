use anyhow::Context;

use super::{cases::Case, *};

/// The webhook's caches follow the API server, so a case may need a second try just after its objects were made.
fn check(stage: &Stage, cases: &[Case]) -> Result<()> {
    for Case { name, manifest, errors, warnings, .. } in cases {
        eventually("the answer is right", || stage.post(manifest)?.says(errors, warnings)).context(name.clone())?;
    }
    Ok(())
}

#[test]
fn every_case_of_the_table_gets_its_fields_and_reasons() -> Result<()> {
    let _turn = turn::alone();
    let stage = Stage::open()?;
    check(&stage, &stage.cases()?)
}

#[test]
fn kube_ovns_examples_are_admitted_and_the_flawed_ones_warned_of() -> Result<()> {
    let _turn = turn::alone();
    let Some((others, examples)) = cases::examples() else {
        eprintln!("skipped: POSTERN_UPSTREAM is not set");
        return Ok(());
    };
    let stage = Stage::open()?;
    let _others = stage.hold(&json!({"apiVersion": "v1", "kind": "List", "items": others}).to_string())?;
    check(&stage, &examples)
}

#[test]
fn a_gateway_is_stored_with_its_defaults() -> Result<()> {
    let _turn = turn::alone();
    let stored = Stage::open()?.create(&idle(V2, "plain", json!({"balancing": null})))?;
    let spec = json!({
        "vpc": "ovn-cluster", "replicas": 0, "internal": {"subnet": "ovn-default"}, "external": {"subnet": "external"},
        "sources": [{"cidrs": ["10.16.8.0/24"], "snat": true}], "precedence": 0, "balancing": "PerSource",
        "trafficPolicy": "Cluster", "whenUnavailable": "DropFromCreation", "workload": {"podAntiAffinity": "Required"},
        "bfd": {"minRX": 1000, "minTX": 1000, "multiplier": 3},
    });
    assert_eq!(stored["spec"], spec);
    Ok(())
}

#[test]
fn the_longest_lists_are_admitted() -> Result<()> {
    let _turn = turn::alone();
    let cidrs = |count: u32| (0..count).map(|n| std::net::Ipv4Addr::from(0x0a40_0000 + 2 * n)).collect::<Vec<_>>();
    let pairs: Vec<_> = (2..250).map(|n| format!("10.16.9.{n},fd00:10:16::9{n}")).collect();
    let patch = json!({
        "internal": {"ips": pairs},
        "sources": [{"cidrs": cidrs(16_000)}, {"cidrs": cidrs(4_000), "snat": false}],
        "destinations": {"exclude": cidrs(1_000)},
    });
    let stage = Stage::open()?;
    [V2, V1].into_iter().try_for_each(|version| stage.try_out(&gateway(version, "long", &patch))?.refused(&[]))
}
