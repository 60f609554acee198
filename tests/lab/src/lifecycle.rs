//! Bringing the lab up, and taking it down.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::addresses::{CONTROL, Host, NODES};
use crate::component::{CHASSIS, ECHO, KUBELET, KUBERNETES, OVN, RUNTIME, STAND_IN, SWITCH};
use crate::handle::Lab;
use crate::machine::{Machine, OUTSIDE};
use crate::process::{each, quoted};
use crate::state::{State, require_root};
use crate::wait::eventually;
use crate::{cache, credentials, image, standin, wiring};

/// Proves that a folder is a lab's, and so may be removed. `up` and `down` lock it.
const MARKER: &str = "postern-lab";
/// Written when the first `up` has finished.
const COMPLETE: &str = "complete";

const FILES: [(&str, &str); 5] = [
    ("scripts/boot.sh", include_str!("../assets/boot.sh")),
    ("scripts/root.sh", include_str!("../assets/root.sh")),
    ("config/containerd.toml", include_str!("../assets/containerd.toml")),
    ("config/kubelet.yaml", include_str!("../assets/kubelet.yaml")),
    ("config/node.nft", include_str!("../assets/node.nft")),
];

/// Starts whatever is not running. A lab that was cut short, or has lost a central machine, starts afresh.
pub fn up() -> Result<Lab> {
    require_root("the lab")?;
    let cache = cache::ensure()?;
    let state = State::locate()?;
    let _lock = claim(&state)?;
    let began = Instant::now();
    let step = |what: &str| eprintln!("  {:>3} s  {what}", began.elapsed().as_secs());
    let (outside, control) = (state.machine(OUTSIDE), state.machine(CONTROL.name));

    let fresh = !(state.path(COMPLETE).exists() && outside.is_running() && control.is_running());
    if fresh {
        eprintln!("Starting the lab in {}", state.folder().display());
        clear(&state)?;
        symlink(cache, state.path("cache"))?;
        credentials::write(&state)?;
    }
    write_files(&state)?;
    if fresh {
        outside.boot()?;
        wiring::outside(outside)?;
        control.boot()?;
        control
            .shell("for db in nb sb; do ovsdb-tool create /var/lib/$db.db /usr/share/ovn/ovn-$db.ovsschema; done")?;
        control.shell("ip link set lo up")?;
        control.start(OVN)?;
        wiring::chassis(&state, CONTROL)?;
        image::build_basic(&state)?;
        step("OVN is up; starting Kubernetes and three nodes");
    }
    outside.start(ECHO)?;
    control.start(&[OVN, SWITCH, CHASSIS].concat())?;
    each(NODES.map(Some).into_iter().chain([None]), |node| match node {
        Some(node) => prepare_node(&state, node),
        None => control.start(KUBERNETES),
    })?;
    each(NODES, |node| state.machine(node.name).start(KUBELET))?;

    let lab = Lab::attach()?;
    if fresh {
        standin::install_kinds(&lab)?;
        eventually("the network's objects are accepted", || lab.apply(include_str!("../assets/network.yaml")))?;
    }
    control.start(STAND_IN)?;
    lab.until_ready(&NODES)?;
    if fresh {
        step("the nodes are Ready");
    }
    state.write(COMPLETE, "")?;
    Ok(lab)
}

/// Everything on a node but Kubernetes.
pub fn prepare_node(state: &State, node: Host) -> Result<()> {
    let machine = state.machine(node.name);
    if !machine.path("/run/lab/wired").is_ok_and(|mark| mark.exists()) {
        machine.boot()?;
        wiring::chassis(state, node)?;
        wiring::join(machine, node)?;
        machine.shell("touch /run/lab/wired")?;
    }
    machine.start(&[SWITCH, CHASSIS, RUNTIME].concat())?;
    image::load(machine)
}

pub fn down() -> Result<()> {
    let state = State::locate()?;
    if !state.folder().exists() {
        return Ok(());
    }
    require_root("the lab")?;
    let _lock = claim(&state)?;
    clear(&state)?;
    Ok(fs::remove_dir_all(state.folder())?)
}

fn claim(state: &State) -> Result<File> {
    let folder = state.folder();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        state.path(MARKER).is_file() || fs::read_dir(folder)?.next().is_none(),
        "{} holds files that are not a lab's; set POSTERN_LAB_DIR to a new or empty folder",
        folder.display()
    );
    let lock = File::create(state.path(MARKER))?;
    lock.lock()?;
    Ok(lock)
}

/// Halts every machine, and empties the folder. Mounts exist only inside the machines, so none is in the way.
fn clear(state: &State) -> Result<()> {
    let names = NODES.iter().map(|node| node.name).chain([CONTROL.name, OUTSIDE]);
    let machines: Vec<Machine> = names.map(|name| state.machine(name)).collect();
    each(machines.iter().copied(), Machine::halt)?;
    machines.into_iter().for_each(Machine::release);
    for entry in fs::read_dir(state.folder())? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != MARKER {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn write_files(state: &State) -> Result<()> {
    for folder in ["logs", "images"] {
        fs::create_dir_all(state.path(folder))?;
    }
    for (name, content) in FILES {
        state.write(name, content)?;
    }
    state.write_program("libexec/lab", fs::read("/proc/self/exe")?)?;
    let plugins = json!({"cniVersion": "1.0.0", "name": "kube-ovn", "plugins": [{"type": "stand-in"}]});
    state.write("cni/config/stand-in.conflist", plugins.to_string())?;
    state.write_program("cni/bin/stand-in", "#!/bin/sh\nexec /lab/libexec/lab cni\n")?;
    state.write_program("cni/bin/loopback", "#!/bin/sh\nexec /usr/lib/cni/loopback\n")?;

    let word = |path: &Path| quoted(path.display());
    let (folder, bin) = (word(state.folder()), word(&state.path("bin")));
    let wrap = |name: &str, arguments: &str| {
        let script = format!("#!/bin/sh\nPOSTERN_LAB_DIR={folder} exec {folder}/libexec/lab {arguments} \"$@\"\n");
        state.write_program(&format!("bin/{name}"), script)
    };
    wrap("lab", "")?;
    for tool in ["kubectl", "helm", "ovn-nbctl", "ovn-sbctl", "ovn-trace"] {
        wrap(tool, &format!("exec control -- {tool}"))?;
    }
    wrap("postern", "postern")?;
    let kubeconfig = word(&state.path("kubeconfig"));
    state.write(
        "env",
        format!("export POSTERN_LAB_DIR={folder}\nexport KUBECONFIG={kubeconfig}\nexport PATH={bin}:\"$PATH\"\n"),
    )
}
