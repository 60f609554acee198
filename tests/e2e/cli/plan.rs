use anyhow::{Result, ensure};
use lab::{Gateway, Json, NORTHBOUND, eventually};
use serde_json::{Value, json};

use super::{LABELLED, postern};
use crate::turn;

#[test]
fn a_plan_shows_what_an_apply_does_and_is_empty_after_it() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("plan")?;
    let pod = scope.pod("client").label("exit", "gateway").start()?;
    scope.pod("other").start()?;
    let manifest = |more: &str| {
        let spec = format!("{{external: {{subnet: external}}, bfd: {{enabled: true}}, {LABELLED}, {more}}}");
        Gateway::manifest("exit", &spec).replace("$NS", &scope.name)
    };
    let run =
        |flags: &str, manifest: &str| postern(&lab, &format!("plan --cluster -n {} {flags} -", scope.name), manifest);
    let apply = |manifest: &str| {
        scope.apply(manifest)?;
        scope.existing_gateway("exit").ready()?;
        eventually("the plan is empty", || {
            for flags in [String::new(), format!("--ovn-northbound {NORTHBOUND}")] {
                let ran = run(&flags, manifest)?;
                ensure!(ran.out == "No changes.\n", "{ran:?}");
            }
            Ok(())
        })
    };

    let first = manifest("replicas: 1");
    let plan = run("-o json", &first)?.json()?;
    let to = format!("{}/exit (subnet external) to anywhere outside", scope.name);
    assert_eq!(plan["pods"], json!([{"pod": pod.target(), "from": "the normal exit", "to": to}]));
    assert_eq!(scope.kubectl(&["get", "pveg", "--output=name"])?, "");
    assert_eq!(scope.existing_gateway("exit").deployment()?, None);
    apply(&first)?;
    let shape = |rows: &[Value], text: &str| {
        let mut rows: Vec<String> = rows.iter().map(|row| format!("{} {}", row["priority"], row[text])).collect();
        rows.sort();
        rows
    };
    let written = scope.existing_gateway("exit").rows("Logical_Router_Policy")?;
    assert_eq!(shape(plan["items"][0]["rows"]["policies"].items(), "expression"), shape(&written, "match"));

    let resized = run("", &manifest("replicas: 1, workload: {resources: {requests: {cpu: 20m}}}"))?.out;
    assert!(resized.contains("its only pod is replaced, so its traffic stops"), "{resized}");
    let table = scope.kubectl(&["get", "pveg", "--output=wide"])?;
    assert!(table.contains(" 198.51.100.") && !table.contains('['), "{table}");

    let second = manifest("replicas: 2, destinations: {include: [203.0.113.0/24]}");
    let text = run("", &second)?.out;
    for line in [
        "spec.replicas: 1 -> 2",
        "+ 203.0.113.0/24",
        "1 pod would change exit",
        "open connections are reset",
        "- Logical_Router_Policy",
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
    apply(&second)?;
    let v1 = postern(&lab, "convert --to v1 -", &second)?.out;
    assert_eq!(run("", &v1)?.out, "No changes.\n");
    Ok(())
}
