//! A reader's shell: `.lab/env` is loaded, and the working folder has the chart and the examples.

use std::{env, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result, ensure};
use lab::{BUSYBOX, Json, Kind, Lab, NORTHBOUND, RELEASE, RELEASE_NAMESPACE};
use tempfile::TempDir;

use super::{
    ledger::{Unread, Use},
    pages::{Block, CHECKOUT, substituted},
};

pub struct Terminal {
    lab: Lab,
    folder: TempDir,
    substitutions: Vec<(String, String)>,
    pub unread: Unread,
}

impl Terminal {
    /// `shop` is the namespace that stands for the manual's of that name.
    pub fn open(lab: &Lab, usage: Use, shop: &str) -> Result<Self> {
        let deployment = lab.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?;
        let image = deployment["spec"]["template"]["spec"]["containers"][0]["image"].text();
        let (repository, tag) = image.rsplit_once(':').context("Postern's image has no tag")?;
        let substitutions = [
            (concat!("registry.example.com/postern:", env!("CARGO_PKG_VERSION")), image),
            (
                "repository=registry.example.com/postern",
                &format!("repository={repository} --set-string image.tag={tag}"),
            ),
            (concat!("image.tag=", env!("CARGO_PKG_VERSION")), &format!("image.tag={tag}")),
            ("--image=busybox", &format!("--image={BUSYBOX}")),
            ("tcp:[10.0.0.1]:6641", NORTHBOUND),
            ("$URL", "http://203.0.113.7:8080"),
            ("shop", shop),
        ];
        let substitutions = substitutions.map(|(from, to)| (from.into(), to.into())).into();
        let folder = TempDir::new()?;
        for name in ["charts", "examples"] {
            symlink(Path::new(CHECKOUT).join(name), folder.path().join(name))?;
        }
        Ok(Self { lab: lab.clone(), folder, substitutions, unread: Unread::of(usage)? })
    }

    /// `text` with the lab's names and addresses in place of the manual's.
    pub fn adapt(&self, text: &str) -> Result<String> {
        let text = self.substitutions.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
        ensure!(!text.contains("[10.0.0.") && !text.contains("example.com"), "this needs a new substitution:\n{text}");
        Ok(text)
    }

    /// Runs the block of `page` that holds `words`, and returns what it prints.
    pub fn follow(&mut self, page: &str, words: &str) -> Result<String> {
        self.follow_with(page, words, &[])
    }

    pub fn follow_with(&mut self, page: &str, words: &str, substitutions: &[(&str, &str)]) -> Result<String> {
        let block = self.unread.take(page, words)?;
        self.run_block(&block, substitutions)
    }

    pub fn run_block(&self, block: &Block, substitutions: &[(&str, &str)]) -> Result<String> {
        substituted(&block.commands(), substitutions).and_then(|script| self.run(&script)).context(block.to_string())
    }

    /// Stops at the first command that fails. The whole shell is in the lab's network.
    pub fn run(&self, script: &str) -> Result<String> {
        let mut bash = self.lab.command("timeout");
        bash.args(["200", "bash", "-euo", "pipefail", "-c"]).arg(format!(". \"$0\"; set -x\n{}", self.adapt(script)?));
        bash.arg(self.lab.folder().join("env")).current_dir(&self.folder);
        bash.env("POSTERN_BIN", std::path::absolute(Lab::postern())?);
        if script.contains("jq ") {
            bash.env("PATH", format!("{}:{}", lab::jq()?.display(), env::var("PATH")?));
        }
        let output = self.lab.control().run(&mut bash)?;
        eprintln!("{script}{output:.2000}");
        Ok(output)
    }
}
