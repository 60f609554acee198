//! The programs that the lab runs, installed on first use.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, ensure};

use crate::process::quoted;
use crate::state::{replace, require_root, setting, sha256};

const KUBERNETES: &str = "kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm";
const CHECKS: &str = "cargo-deny=0.19 actionlint=1.7";
const DEBIAN: &str = "ovn-central,ovn-host,openvswitch-switch,etcd-server,containerd,runc,containernetworking-plugins,\
                      busybox-static,nftables,ethtool,iproute2,bird2,conntrack,tcpdump,iptables,ipset,promtool,ca-certificates,\
                      libcares2,libjson-c5,liblua5.3-0,libprotobuf-c1,libunwind8,libyang3";
/// FRR is only unpacked: it asks for cron, and that for systemd, which debootstrap cannot install. The last line of
/// [`DEBIAN`] has its libraries.
const FRR: &str = "cd /tmp && apt-get download frr && dpkg-deb -x frr_*.deb / && groupadd -U root frrvty";
const KUBERNETES_TOOLS: &str = "helm kube-apiserver kube-controller-manager kubectl";
const DEBIAN_TOOLS: &str = "bird birdc conntrack etcd ethtool ip nft ovn-appctl ovn-nbctl ovn-northd ovn-sbctl ovn-trace \
                            ovs-appctl ovsdb-client ovsdb-server ovsdb-tool promtool ss tc tcpdump";

const OPENSTACK: &str = include_str!("../assets/openstack/requirements.txt");
const COREDNS: &str = "coredns=1.8";
const JQ: &str = "jq=1";
/// The second is an OpenTelemetry Collector with a screen, and the only build of that which conda-forge or Debian has.
const MONITORING: &str = "prometheus=2.34 otel-tui=0.7";
const PYTHON_LINTERS: &str = "ruff=0.16 mypy=2.3";

/// Installs what is missing, and returns the cache's folder.
pub fn ensure() -> Result<PathBuf> {
    let (cache, _lock) = locked("lock")?;
    install(&cache, "kube", KUBERNETES, |folder| conda(folder, KUBERNETES))?;
    install(&cache, "checks", CHECKS, |folder| conda(folder, CHECKS))?;
    install(&cache, "trixie", DEBIAN, debian)?;
    write_tools(&cache)?;
    Ok(cache)
}

/// The Debian tree alone, which is all that Postern's image needs.
pub fn debian_tree() -> Result<PathBuf> {
    let (cache, _lock) = locked("lock")?;
    install(&cache, "trixie", DEBIAN, debian)?;
    Ok(cache.join("trixie"))
}

/// A Python that has Keystone and Neutron. Only what needs them installs them, as that takes minutes.
pub fn openstack() -> Result<PathBuf> {
    let (cache, _lock) = locked("openstack.lock")?;
    let packages = format!("Keystone and Neutron ({:.12})", sha256(OPENSTACK.as_bytes()));
    install(&cache, "openstack", &packages, |folder| {
        let (python, requirements) = (conda(folder, "python=3.11 pip")?, cache.join("openstack.txt"));
        fs::write(&requirements, OPENSTACK)?;
        let script = r#"list=$1; shift; "$@"; "$0/bin/python" -I -m pip install --no-deps --requirement "$list""#;
        let mut command = Command::new("sh");
        command.args(["-ec", script]).arg(folder).arg(requirements).arg(python.get_program()).args(python.get_args());
        Ok(command)
    })?;
    Ok(cache.join("openstack/bin/python"))
}

/// The folder that holds `ruff` and `mypy`.
pub fn python_linters() -> Result<PathBuf> {
    let (cache, _lock) = locked("linters.lock")?;
    install(&cache, "linters", PYTHON_LINTERS, |folder| conda(folder, PYTHON_LINTERS))?;
    Ok(cache.join("linters/bin"))
}

/// The folder that holds `jq`, which a command of the manual uses.
pub fn jq() -> Result<PathBuf> {
    let (cache, _lock) = locked("jq.lock")?;
    install(&cache, "jq", JQ, |folder| conda(folder, JQ))?;
    Ok(cache.join("jq/bin"))
}

/// The program.
pub fn coredns() -> Result<PathBuf> {
    let (cache, _lock) = locked("coredns.lock")?;
    install(&cache, "coredns", COREDNS, |folder| conda(folder, COREDNS))?;
    Ok(cache.join("coredns/bin/coredns"))
}

/// The folder that holds `prometheus` and `otel-tui`.
pub fn monitoring() -> Result<PathBuf> {
    let (cache, _lock) = locked("monitoring.lock")?;
    install(&cache, "monitoring", MONITORING, |folder| conda(folder, MONITORING))?;
    Ok(cache.join("monitoring/bin"))
}

pub fn everything() -> Result<()> {
    [ensure, python_linters, openstack, jq, monitoring, coredns].into_iter().try_for_each(|install| install().map(drop))
}

/// The cache's folder, and the lock `name` in it.
fn locked(name: &str) -> Result<(PathBuf, File)> {
    let home = || Some(setting("HOME")?.join(".cache/postern-lab"));
    let cache = setting("POSTERN_LAB_CACHE").or_else(home).context("set HOME or POSTERN_LAB_CACHE")?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(name))?;
    lock.lock()?;
    Ok((cache.canonicalize()?, lock))
}

/// Runs an installer, unless it has already finished with these packages.
fn install(cache: &Path, name: &str, packages: &str, installer: impl Fn(&Path) -> Result<Command>) -> Result<()> {
    let (folder, receipt) = (cache.join(name), cache.join(format!("{name}.installed")));
    if folder.exists() && fs::read_to_string(&receipt).is_ok_and(|installed| installed.trim() == packages) {
        return Ok(());
    }
    let command = installer(&folder)?;
    if folder.exists() {
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove the outdated {}", folder.display()))?;
    }
    eprintln!("Installing into {}, once: {packages}", folder.display());
    with_progress(command)?;
    Ok(fs::write(receipt, packages)?)
}

fn conda(folder: &Path, packages: &str) -> Result<Command> {
    let program = ["micromamba", "mamba", "conda"].into_iter().find_map(find).context(
        "the lab gets Kubernetes and Python from conda-forge, and none of micromamba, mamba and conda is on PATH; \
         install one: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
    )?;
    let mut command = Command::new(program);
    command.args(["create", "-y", "-p"]).arg(folder).args(["-c", "conda-forge"]).args(packages.split(' '));
    Ok(command)
}

fn debian(folder: &Path) -> Result<Command> {
    require_root("installing the lab's Debian tree")?;
    if let (None, Some(apt)) = (find("debootstrap"), find("apt-get")) {
        eprintln!("Installing debootstrap");
        for arguments in ["update", "install -y debootstrap debian-archive-keyring"] {
            let mut command = Command::new(&apt);
            command.args(arguments.split(' ')).env("DEBIAN_FRONTEND", "noninteractive");
            with_progress(command)?;
        }
    }
    let program =
        find("debootstrap").context("the lab gets OVN with debootstrap; install your system's package of it")?;
    let mirror = env::var("POSTERN_LAB_MIRROR").unwrap_or_else(|_| "http://deb.debian.org/debian".into());
    // In a mount namespace of its own, so that an interrupted run leaves nothing mounted.
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", r#"last=$1; shift; "$@"; chroot "$0" sh -c "$last""#]).arg(folder).arg(FRR);
    command.arg(program).args(["--variant=minbase", &format!("--include={DEBIAN}"), "trixie"]).arg(folder).arg(mirror);
    Ok(command)
}

fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders =
        env::split_paths(&path).chain(["/usr/sbin".into()]).chain(setting("HOME").map(|h| h.join(".local/bin")));
    folders.map(|folder| folder.join(program)).find(|candidate| candidate.is_file())
}

/// Shows a line of the program's output every few seconds, and the end of it on failure.
fn with_progress(mut command: Command) -> Result<()> {
    let shown = format!("{command:?}");
    let (reader, writer) = io::pipe()?;
    let child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn();
    let mut child = child.with_context(|| format!("cannot run {shown}"))?;
    drop(command);
    let (began, mut next, mut lines) = (Instant::now(), Duration::ZERO, Vec::new());
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim().to_owned();
        if began.elapsed() >= next && !line.is_empty() {
            eprintln!("  {:>3} s  {line:.100}", began.elapsed().as_secs());
            next = began.elapsed() + Duration::from_secs(5);
        }
        lines.push(line);
    }
    ensure!(child.wait()?.success(), "{shown} failed:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
    Ok(())
}

/// The Debian tree's folder of shared libraries, from its root.
pub fn libraries() -> String {
    format!("usr/lib/{}-linux-gnu", env::consts::ARCH)
}

pub const LOADER: &str = if cfg!(target_arch = "aarch64") { "ld-linux-aarch64.so.1" } else { "ld-linux-x86-64.so.2" };

/// Debian's programs run on any host through their own tree's loader.
fn write_tools(cache: &Path) -> Result<()> {
    let (root, tools) = (cache.join("trixie"), cache.join("tools"));
    let write = |name: &str, content: &[u8], mode| {
        let path = tools.join(name);
        if fs::read(&path).is_ok_and(|present| present == content) { Ok(()) } else { replace(&path, content, mode) }
    };
    let wrap = |name: &str, words: String| write(name, format!("#!/bin/sh\nexec {words} \"$@\"\n").as_bytes(), 0o755);
    for name in KUBERNETES_TOOLS.split(' ') {
        wrap(name, quoted(cache.join("kube/bin").join(name).display()))?;
    }
    for name in ["actionlint", "cargo-deny"] {
        wrap(name, quoted(cache.join("checks/bin").join(name).display()))?;
    }
    let libraries = root.join(libraries());
    let loader = format!("{} --library-path {}", quoted(libraries.join(LOADER).display()), quoted(libraries.display()));
    for name in DEBIAN_TOOLS.split(' ') {
        let program =
            ["usr/bin", "usr/sbin"].map(|bin| root.join(bin).join(name)).into_iter().find(|path| path.exists());
        let program = program.with_context(|| format!("{} lacks {name}; remove that folder", root.display()))?;
        wrap(name, format!("{loader} {}", quoted(program.display())))?;
    }
    for schema in ["ovn-nb.ovsschema", "ovn-sb.ovsschema"] {
        write(schema, &fs::read(root.join("usr/share/ovn").join(schema))?, 0o644)?;
    }
    Ok(())
}
