//! The manual's commands that need no cluster, and the proof that no block of it is forgotten.

#[path = "../e2e/manual/ledger.rs"]
mod ledger;
#[path = "../e2e/manual/pages.rs"]
mod pages;

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use tempfile::TempDir;

use self::{
    ledger::{Unread, Use},
    pages::{Block, CHECKOUT, substituted},
};
use super::postern;

/// The built binary stands for the one that `cargo install` would compile anew.
const INSTALL: (&str, &str) = ("cargo install --locked --path .", "ln -sf \"$BUILT\" ~/.cargo/bin/postern");

/// Runs a block and then `more` in `home`, and returns what they print. Every command must succeed.
fn run(home: &Path, block: &Block, substitutions: &[(&str, &str)], more: &str) -> String {
    let script = substituted(&block.commands(), substitutions).unwrap() + more;
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", &script]).current_dir(home).env_clear().env("HOME", home);
    bash.env("PATH", format!("{}/.cargo/bin:{}", home.display(), env::var("PATH").unwrap()));
    let output = bash.env("BUILT", env!("CARGO_BIN_EXE_postern")).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{block}: {out}{err}");
    out
}

#[test]
fn every_block_is_run_or_has_a_reason() {
    for (block, usage) in ledger::entries().unwrap() {
        assert_ne!(usage, Use::Never(""), "{block}");
    }
}

#[test]
fn the_offline_commands_do_what_the_pages_say() {
    let (folder, mut unread) = (TempDir::new().unwrap(), Unread::of(Use::Offline).unwrap());
    let home = folder.path();
    fs::create_dir_all(home.join(".cargo/bin")).unwrap();
    symlink(Path::new(CHECKOUT).join("examples"), home.join("examples")).unwrap();

    let block = unread.take("README.md", "postern check").unwrap();
    let output = run(home, &block, &[INSTALL, ("| postern check -", "| postern check - || echo \"exit $?\"")], "");
    for part in
        ["0 errors, 0 warnings", "did you mean replicas?", "exit 1\n", "Deployment", "apiVersion: postern.dev/v2"]
    {
        assert!(output.contains(part), "{part:?} is not in {output}");
    }

    let block = unread.take("cli.md", "postern completions").unwrap();
    let output = run(home, &block, &[INSTALL], "kubectl-postern --version");
    assert!(output.contains(env!("CARGO_PKG_VERSION")), "{output}");

    let block = unread.take("cli.md", "$ postern check").unwrap();
    let head = "apiVersion: postern.dev/v2\nkind: VpcEgressGateway\nmetadata: {name: exit}";
    let spec = "spec:\n  external: {subnet: external}\n  replcas: 3\n  sources: [{cidrs: [10.16.8.0/24]}]";
    fs::write(home.join("gateway.yaml"), format!("{head}\n{spec}\n")).unwrap();
    assert_eq!(run(home, &block, &[("gateway.yaml", "gateway.yaml || test $? = 1")], ""), block.output());
    unread.finish().unwrap();
}

#[test]
fn every_manifest_of_the_pages_and_every_example_passes_check_alone() {
    let mut blocks = [ledger::manifests().unwrap(), pages::examples().unwrap()].concat();
    blocks.retain(|block| block.page != "examples/network.yaml");
    for page in ["README.md", "docs/failover.md", "docs/migration.md", "examples/failover.yaml"] {
        assert!(blocks.iter().any(|block| block.page == page), "no manifest was found in {page}");
    }
    for block in blocks {
        let ran = postern("check --strict examples/network.yaml -", &block.text);
        assert!(ran.code == 0 && !ran.out.contains("Checked 0"), "{block}: {ran:?}");
    }
}
