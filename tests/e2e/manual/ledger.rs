//! Which test runs each block of the manual, or why none does. Whole manifests need no entry: all are tried.

use anyhow::{Context, Result, ensure};

use super::pages::{self, Block};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Run by `tests/cli/manual.rs`.
    Offline,
    /// Each of these is run by the test of `tests/e2e/manual` that opens its [`Unread`].
    Alone,
    Canary,
    HandOver,
    Modules,
    Operations,
    Preparation,
    Release,
    Values,
    /// Part of a gateway's `spec`, which is completed and tried with the manifests.
    Spec,
    /// Not run, for this reason.
    Never(&'static str),
}

/// A page, words that only one of its blocks has, and what becomes of that block.
const LEDGER: &[(&str, &str, Use)] = &[
    ("README.md", "make demo", Use::Never("`make test` is what runs this, and both would take over the lab")),
    ("README.md", "make image", Use::Never("the lab has no registry, and runs the same image")),
    ("README.md", "helm upgrade --install", Use::Release),
    ("README.md", "kubectl patch vpc", Use::Release),
    ("README.md", "kubectl apply", Use::Release),
    ("README.md", "postern check", Use::Offline),
    ("docs/bgp.md", "bgp:", Use::Spec),
    ("docs/certificates.md", "delete secret", Use::Operations),
    ("docs/certificates.md", "patch secret", Use::Operations),
    ("docs/certificates.md", "source: certManager", Use::Values),
    ("docs/certificates.md", "source: secret", Use::Values),
    ("docs/cli.md", "postern completions", Use::Offline),
    ("docs/cli.md", "$ postern check", Use::Offline),
    ("docs/cli.md", "$ postern explain", Use::Operations),
    ("docs/cli.md", "postern preflight", Use::Preparation),
    ("docs/cloud-routes.md", "helm install", Use::Alone),
    ("docs/cloud-routes.md", "kubectl patch node", Use::Modules),
    ("docs/destinations.md", "destinations:", Use::Spec),
    ("docs/exports.md", "helm install", Use::Alone),
    ("docs/failover.md", "bfd:", Use::Spec),
    ("docs/flow-logs.md", "flowLogs:", Use::Spec),
    ("docs/gateway-node.md", "helm install", Use::Alone),
    ("docs/install.md", "make image", Use::Never("the lab has no registry, and runs the same image")),
    ("docs/install.md", "kubectl label", Use::Release),
    ("docs/install.md", "helm upgrade", Use::Release),
    ("docs/install.md", "postern.dev/image=rolling", Use::Release),
    ("docs/install.md", "helm uninstall", Use::Release),
    ("docs/install.md", "kubectl delete crd", Use::Release),
    ("docs/install.md", "postern cleanup", Use::Release),
    ("docs/install.md", "syncPolicy", Use::Never("the lab has no Argo CD")),
    ("docs/install.md", "resource.customizations", Use::Never("the lab has no Argo CD")),
    ("docs/lab.md", "make demo", Use::Never("it ends the lab that the suites share")),
    ("docs/migration.md", "create namespace canary", Use::Canary),
    ("docs/migration.md", "postern convert", Use::HandOver),
    ("docs/migration.md", "scale veg", Use::HandOver),
    ("docs/networks.md", "force-delete", Use::Modules),
    ("docs/networks.md", "helm install", Use::Alone),
    ("docs/no-leak.md", "--held-pods", Use::Never("`no_leak::outages` runs both commands, with pods that are held")),
    ("docs/operations.md", "kubectl describe", Use::Operations),
    ("docs/operations.md", "postern.dev/paused", Use::Operations),
    ("docs/operations.md", "postern cleanup", Use::Operations),
    ("docs/probes.md", "probe:", Use::Spec),
];

/// Blocks in these languages are drawings, messages or code, and nobody types them.
const PROSE: [&str; 4] = ["", "text", "json", "rust"];

/// Every block that needs an entry, with its use. Fails unless entries and blocks pair off.
pub fn entries() -> Result<Vec<(Block, Use)>> {
    let mut blocks = pages::blocks()?;
    blocks
        .retain(|block| !(PROSE.contains(&&*block.language) || block.language == "yaml" && block.manifest().is_some()));
    let mut entries = Vec::new();
    for (page, words, usage) in LEDGER {
        let found: Vec<_> = blocks.extract_if(.., |block| block.page == *page && block.text.contains(words)).collect();
        ensure!(
            found.len() == 1,
            "{} blocks of {page} hold {words:?}; correct tests/e2e/manual/ledger.rs",
            found.len()
        );
        entries.extend(found.into_iter().map(|block| (block, *usage)));
    }
    let unlisted: Vec<_> = blocks.iter().map(Block::to_string).collect();
    ensure!(
        unlisted.is_empty(),
        "no test runs {unlisted:?}; give each a test or a reason in tests/e2e/manual/ledger.rs"
    );
    Ok(entries)
}

/// Every manifest of the pages, as a block of its own.
pub fn manifests() -> Result<Vec<Block>> {
    let whole = |block: Block| Some(Block { text: block.manifest()?.into(), ..block });
    let complete = |block: Block| {
        let head = "apiVersion: postern.dev/v2\nkind: VpcEgressGateway\nmetadata: {name: part}";
        let rest = "  external: {subnet: external}\n  sources: [{cidrs: [10.16.250.0/24]}]";
        Block { text: format!("{head}\n{}{rest}\n", block.text), ..block }
    };
    let parts = Unread::of(Use::Spec)?.rest().into_iter().map(complete);
    Ok(pages::blocks()?.into_iter().filter_map(whole).chain(parts).collect())
}

/// The blocks that one test has yet to run.
pub struct Unread(Vec<Block>);

impl Unread {
    pub fn of(usage: Use) -> Result<Self> {
        Ok(Self(entries()?.into_iter().filter(|entry| entry.1 == usage).map(|entry| entry.0).collect()))
    }

    pub fn take(&mut self, page: &str, words: &str) -> Result<Block> {
        let index = self.0.iter().position(|block| block.page.ends_with(page) && block.text.contains(words));
        Ok(self
            .0
            .remove(index.with_context(|| format!("the ledger gives this test no block of {page} with {words:?}"))?))
    }

    pub fn rest(self) -> Vec<Block> {
        self.0
    }

    pub fn finish(&self) -> Result<()> {
        let left: Vec<_> = self.0.iter().map(Block::to_string).collect();
        ensure!(left.is_empty(), "the ledger gives this test {left:?}, which it did not run");
        Ok(())
    }
}
