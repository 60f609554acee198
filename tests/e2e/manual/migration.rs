//! The commands of `docs/migration.md`. `cli::migration` makes the same hand-over under traffic.

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, OUTSIDE_V4, Undo, eventually};

use super::{
    assert_says,
    ledger::Use,
    pages::{self, substituted},
    terminal::Terminal,
};
use crate::turn;

const PAGE: &str = "docs/migration.md";

#[test]
fn the_canary_shows_what_its_table_promises() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.reserve("canary")?;
    let owner = lab.clone();
    // `sleep` ignores the signal, and would hold the namespace for its whole grace period.
    let hurry = ["delete", "pod/client", "--namespace=canary", "--now", "--wait=false", "--ignore-not-found"];
    let _client = Undo::new(move || owner.kubectl(&hurry).map(drop));
    let mut terminal = Terminal::open(&lab, Use::Canary, "shop")?;
    let block = terminal.unread.take(PAGE, "create namespace canary")?;
    let once = [("while sleep 1", "for _ in once")];
    let output = terminal.run_block(&block, &once)?;
    let last_line = substituted(block.text.lines().last().unwrap_or_default(), &once)?;
    let until_shown = |wanted: &dyn Fn(&str) -> bool| {
        let node = scope.running("client")?.node.v4().to_string();
        eventually("the loop shows what the table says", || {
            let shown = terminal.run(&last_line)?;
            assert_ne!(shown.trim(), node, "the client left by its node");
            ensure!(wanted(shown.trim()), "it shows {shown}");
            Ok(())
        })
    };

    let explained = |label: &str| {
        let (_, rest) = output.split_once(&format!("─ {label} ")).with_context(|| format!("no {label} in {output}"))?;
        rest.split_whitespace().next().context("it is empty")
    };
    let (replica, address) = (explained("replica")?, explained("seen as")?);
    until_shown(&|shown| shown == address)?;

    lab.api().delete(Kind::POD, lab::RELEASE_NAMESPACE, replica)?;
    let gateway = scope.existing_gateway("canary");
    until_shown(&|shown| {
        let serving = gateway.external_like(OUTSIDE_V4).unwrap_or_default();
        shown != address && serving.iter().any(|it| it.to_string() == shown)
    })?;

    let page = pages::read(PAGE)?;
    let scale = page.split('`').find(|span| span.contains("scale pveg/canary")).context("the table does not scale")?;
    terminal.run(scale)?;
    until_shown(&|shown| shown == "lost")?;
    terminal.unread.finish()
}

/// kube-ovn's gateway has no pods here, so its addresses are free from the start.
#[test]
fn a_gateway_of_kube_ovn_is_converted_and_handed_over() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("manual")?;
    let mut terminal = Terminal::open(&lab, Use::HandOver, &scope.name)?;
    let renamed = [("{name: legacy, namespace: legacy}", "{name: exit}")];
    scope.apply(&substituted(&pages::read("examples/kube-ovn.yaml")?, &renamed)?)?;

    assert_says(
        &terminal.follow(PAGE, "postern convert")?,
        &["Deployment", &format!("postern-system/{}-exit-", scope.name), "198.51.100.50"],
    );
    terminal.run("kubectl apply -f new.yaml")?;
    let gateway = scope.existing_gateway("exit");
    assert_eq!(gateway.ready()?["spec"]["whenUnavailable"].text(), "DropFromCreation");

    assert_says(&terminal.follow(PAGE, "scale veg")?, &["scaled", "2/2", "198.51.100.51", "deleted", "condition met"]);
    assert_eq!(scope.kubectl(&["get", "veg", "--output=name"])?, "");
    terminal.unread.finish()
}
