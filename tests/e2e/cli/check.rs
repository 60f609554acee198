use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use lab::{Gateway, Json, eventually};

use super::{LABELLED, postern};
use crate::admission::stage::Stage;
use crate::turn;

#[test]
fn check_and_the_webhook_say_the_same_of_every_admission_case() -> Result<()> {
    let _turn = turn::alone();
    let (stage, lab) = (Stage::open()?, turn::lab()?);
    for case in stage.cases()? {
        let agree = || {
            let webhook = stage.post(&case.manifest)?;
            let ran = postern(&lab, "check --cluster -o json -", &case.manifest.to_string())?;
            let findings = ran.json()?;
            let said = |severity: &str| -> Vec<String> {
                let all = findings.items().iter().filter(|finding| finding["severity"] == severity);
                all.map(|finding| format!("{}: {}", finding["field"].text(), finding["message"].text())).collect()
            };
            ensure!(ran.code == Some((!webhook.accepted).into()), "{ran:?} against {webhook:?}");
            let errors = BTreeSet::from_iter(said("error"));
            ensure!(
                errors == webhook.errors.iter().cloned().collect() || webhook.by_kube_ovns_schema,
                "{errors:#?} against {webhook:#?}"
            );
            // The API server cuts a long warning short.
            let warnings = said("warning");
            let has = |warning: &String| warnings.iter().any(|ours| ours.starts_with(warning.trim_end_matches("...")));
            let same = warnings.len() == webhook.warnings.len() && webhook.warnings.iter().all(has);
            ensure!(same || webhook.by_schema, "{warnings:#?} against {webhook:#?}");
            Ok(())
        };
        eventually("they agree", agree).context(case.name)?;
    }
    Ok(())
}

#[test]
fn the_manifest_of_a_stored_gateway_is_checked_as_an_update() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("update")?;
    let spec = |more| format!("{{replicas: 0, external: {{subnet: external}}, {LABELLED}, {more}}}");
    scope.gateway("exit", &spec("precedence: 0"))?;
    let changed = Gateway::manifest("exit", &spec("workload: {prefix: new-}")).replace("$NS", &scope.name);
    let ran = postern(&lab, &format!("check --cluster -o json -n {} -", scope.name), &changed)?;
    let finding = &ran.json()?[0];
    assert_eq!((ran.code, finding["field"].text()), (Some(1), "spec.workload.prefix"));
    assert!(scope.refusal(&changed)?.contains(finding["message"].text()));
    assert_eq!(postern(&lab, "check --cluster -", &changed)?.code, Some(0));
    Ok(())
}

#[test]
fn what_could_not_be_checked_fails_strict() -> Result<()> {
    let _turn = turn::sandbox();
    let sandbox = lab::Sandbox::start()?;
    let (_, nobody) = sandbox.server.account("default", "nobody", &serde_json::json!([]))?;
    let check = format!("check --cluster --kubeconfig {} examples/namespace.yaml", nobody.display());
    sandbox.until_says(&check, 0, &["you may not list", "0 errors, 0 warnings"])?;
    sandbox.until_says(&format!("{check} --strict"), 1, &["not everything could be checked"])
}
