//! What an operator does to the README's gateway, and to the webhooks' CA.

use anyhow::{Result, ensure};
use lab::{Kind, Lab, OUTSIDE_V4, RELEASE, RELEASE_NAMESPACE, eventually};

use super::{assert_says, has_rows, ledger::Use, manifest_of, terminal::Terminal, unpauser};
use crate::{egress::until_carried, resilience::controller, turn};

const WEBHOOKS: Kind = Kind("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations");

/// For each replica.
fn certificates_served(lab: &Lab) -> Result<Vec<usize>> {
    let count = |pod: &String| Ok(controller::log(lab, pod)?.matches("serving a new webhook certificate").count());
    controller::pods(lab)?.iter().map(count).collect()
}

/// The labels down the side of `explain`'s drawing.
fn branches(drawing: &str) -> Vec<&str> {
    drawing.lines().filter_map(|line| line.split_once("─ ")?.1.split(' ').next()).collect()
}

#[test]
fn a_gateway_is_read_paused_and_cleaned_up_while_the_ca_is_replaced() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("manual")?;
    let mut terminal = Terminal::open(&lab, Use::Operations, &scope.name)?;
    let served = certificates_served(&lab)?;
    terminal.follow("certificates.md", "delete secret")?;

    scope.apply(&terminal.adapt(&manifest_of("README.md")?)?)?;
    let (gateway, pod) = (scope.existing_gateway("payments"), scope.pod("api-0").label("app", "api").start()?);
    until_carried(&pod, &gateway, OUTSIDE_V4)?;
    assert_says(&terminal.follow("operations.md", "kubectl describe")?, &["Validated", "condition met"]);
    let explain = terminal.unread.take("cli.md", "$ postern explain")?;
    let drawing = terminal.run_block(&explain, &[])?;
    assert_eq!(branches(&drawing), branches(&explain.output()));
    assert_says(&drawing, &[&format!("seen as  {}", pod.seen_as(OUTSIDE_V4)?)]);

    // The page's cleanup belongs between the two commands of its pause.
    let pause = terminal.unread.take("operations.md", "postern.dev/paused")?;
    let cleanup = terminal.unread.take("operations.md", "postern cleanup")?;
    let (first, second) = pause.text.split_once('\n').unwrap_or_default();
    let _unpause = unpauser(&lab, &gateway);
    terminal.run(first)?;
    terminal.run_block(&cleanup, &[])?;
    pod.until_seen_as_node(OUTSIDE_V4)?;
    has_rows(&gateway, false)?;
    terminal.run(second)?;
    until_carried(&pod, &gateway, OUTSIDE_V4)?;

    eventually("both replicas serve under the new CA", || {
        ensure!(certificates_served(&lab)?.iter().zip(&served).all(|(now, before)| now > before), "one does not");
        Ok(())
    })?;
    let trusts_only_the_new_ca = || {
        let bundle = lab.api().get(WEBHOOKS, "", RELEASE)?["webhooks"][0]["clientConfig"]["caBundle"].take();
        ensure!(bundle == lab.api().get(Kind::SECRET, RELEASE_NAMESPACE, "postern-ca")?["data"]["ca.crt"], "{bundle}");
        Ok(())
    };
    assert!(trusts_only_the_new_ca().is_err());
    terminal.follow("certificates.md", "patch secret")?;
    eventually("the old CA has left the bundle", trusts_only_the_new_ca)?;
    scope.kubectl(&["scale", "pveg/payments", "--replicas=1", "--dry-run=server"])?;
    terminal.unread.finish()
}
