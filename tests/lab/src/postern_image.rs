//! Postern's image, for `make image` and for the lab alike: the binary, and what it needs of Debian. It has no shell.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cache::{LOADER, libraries};
use crate::oci::{self, Entry, Image};
use crate::process::Run;

/// The agent loads its firewall through nft, and speaks BGP through BIRD.
const PROGRAMS: [&str; 2] = ["usr/sbin/nft", "usr/sbin/bird"];
/// A binary that was built on an older system may ask for any of these.
const RUST_LIBRARIES: [&str; 6] = [LOADER, "libgcc_s.so.1", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"];
/// The names that nft knows protocols by, the CAs of clouds and collectors, and the release that scanners look for.
const DATA: [(&str, &str); 3] = [
    ("etc/protocols", "netbase"),
    ("etc/ssl/certs/ca-certificates.crt", "ca-certificates"),
    ("usr/lib/os-release", "base-files"),
];

/// `tree` is the cache's Debian tree.
pub fn build(name: &str, binary: &Path, tree: &Path) -> Result<Image> {
    let content = fs::read(binary);
    let content =
        content.with_context(|| format!("cannot read {}; run `cargo build`, or set POSTERN_BIN", binary.display()))?;
    let runs = loader(tree).arg(std::path::absolute(binary)?).arg("--version").run();
    runs.with_context(|| {
        format!("{} does not run with Debian 13's libraries; build it on a system no newer", binary.display())
    })?;
    let program = BTreeMap::from([("usr/local/bin/postern".into(), Entry::Program(content))]);
    let config = json!({
        "Env": ["PATH=/usr/local/bin:/usr/sbin"],
        "Entrypoint": ["postern"],
        "User": "65532:65532",
        "Labels": {"org.opencontainers.image.title": "postern", "org.opencontainers.image.licenses": "Apache-2.0"},
    });
    oci::image(name, vec![oci::tar(&base(tree)?)?, oci::tar(&program)?], &config)
}

fn loader(tree: &Path) -> Command {
    let folder = tree.join(libraries());
    let mut loader = Command::new(folder.join(LOADER));
    loader.arg("--inhibit-cache").arg("--library-path").arg(folder).env_clear();
    loader
}

fn base(tree: &Path) -> Result<BTreeMap<PathBuf, Entry>> {
    let (folder, read) = (PathBuf::from(libraries()), |path: &Path| {
        fs::read(tree.join(path)).with_context(|| format!("cannot read {} of {}", path.display(), tree.display()))
    });
    let mut programs: BTreeSet<PathBuf> = PROGRAMS.map(Into::into).into();
    programs.extend(RUST_LIBRARIES.map(|name| folder.join(name)));
    for program in PROGRAMS {
        let listed = loader(tree).arg("--list").arg(tree.join(program)).run()?;
        let names = listed.lines().filter_map(|line| Path::new(line.split_once(" => ")?.0.trim()).file_name());
        programs.extend(names.map(|name| folder.join(name)));
    }
    let mut entries = BTreeMap::from([
        ("lib".into(), Entry::Link("usr/lib".into())),
        ("etc/os-release".into(), Entry::Link("../usr/lib/os-release".into())),
        (Path::new("lib64").join(LOADER), Entry::Link(Path::new("/").join(&folder).join(LOADER))),
        (Path::new("usr/lib").join(LOADER), Entry::Link(Path::new("/").join(&folder).join(LOADER))),
    ]);
    let mut packages = owners(tree, &programs)?;
    for program in programs {
        entries.insert(program.clone(), Entry::Program(read(&program)?));
    }
    for (path, package) in DATA {
        entries.insert(path.into(), Entry::File(read(path.as_ref())?));
        packages.insert(package.into());
    }
    // Each package's licence, and its version where scanners look in an image that has no dpkg.
    let status = String::from_utf8(read("var/lib/dpkg/status".as_ref())?)?;
    for package in packages {
        let record = status.split("\n\n").find(|record| record.starts_with(&format!("Package: {package}\n")));
        let record = record.with_context(|| format!("dpkg has no record of {package}"))?;
        entries.insert(format!("var/lib/dpkg/status.d/{package}").into(), Entry::File(format!("{record}\n").into()));
        let licence = PathBuf::from(format!("usr/share/doc/{package}/copyright"));
        entries.insert(licence.clone(), Entry::File(read(&licence)?));
    }
    Ok(entries)
}

/// The packages that these files come from.
fn owners(tree: &Path, files: &BTreeSet<PathBuf>) -> Result<BTreeSet<String>> {
    let (mut unowned, mut packages) = (files.clone(), BTreeSet::new());
    for entry in fs::read_dir(tree.join("var/lib/dpkg/info"))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(package) = name.strip_suffix(".list").and_then(|name| name.split(':').next()) else { continue };
        for listed in fs::read_to_string(&path)?.lines() {
            if unowned.remove(Path::new(listed.trim_start_matches('/'))) {
                packages.insert(package.to_owned());
            }
        }
    }
    ensure!(unowned.is_empty(), "no package of {} has {unowned:?}", tree.display());
    Ok(packages)
}
