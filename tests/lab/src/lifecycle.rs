//! Bringing the lab up, and taking it down.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::addresses::{CONTROL, Host, NODES};
use crate::component::{CHASSIS, ECHO, KUBELET, KUBERNETES, OVN, RUNTIME, SWITCH};
use crate::handle::Lab;
use crate::machine::{Machine, OUTSIDE};
use crate::process::{each, quoted};
use crate::state::{State, require_root};
use crate::wait::eventually;
use crate::{cache, credentials, image, kube_ovn, standin, wiring};

/// Proves that a folder is a lab's, and so may be removed. `up` and `down` lock it.
const MARKER: &str = "postern-lab";
/// Written when the first `up` has finished. It names the folder of the real kube-ovn, if that runs.
const COMPLETE: &str = "complete";

const FILES: [(&str, &str); 5] = [
    ("scripts/boot.sh", include_str!("../assets/boot.sh")),
    ("scripts/root.sh", include_str!("../assets/root.sh")),
    ("config/containerd.toml", include_str!("../assets/containerd.toml")),
    ("config/kubelet.yaml", include_str!("../assets/kubelet.yaml")),
    ("config/node.nft", include_str!("../assets/node.nft")),
];

/// Starts whatever is not running. A lab that was cut short, has lost a central machine, or runs another kube-ovn
/// than `$POSTERN_KUBE_OVN` asks for, starts afresh.
pub fn up(state: &State) -> Result<Lab> {
    require_root("the lab")?;
    let cache = cache::ensure()?;
    let _lock = claim(state)?;
    let began = Instant::now();
    let step = |what: &str| eprintln!("  {:>3} s  {what}", began.elapsed().as_secs());
    let (outside, control) = (state.machine(OUTSIDE), state.machine(CONTROL.name));

    let real = kube_ovn::wanted()?;
    let identity = real.as_ref().map(|folder| folder.display().to_string()).unwrap_or_default();
    let complete = fs::read_to_string(state.path(COMPLETE)).is_ok_and(|running| running == identity);
    let fresh = !(complete && outside.is_running() && control.is_running());
    if fresh {
        eprintln!("Starting the lab in {}", state.folder().display());
        clear(state)?;
        symlink(cache, state.path("cache"))?;
        credentials::write(state)?;
        real.as_ref().map(|folder| kube_ovn::copy(state, folder)).transpose()?;
    }
    write_files(state)?;
    if fresh {
        outside.boot()?;
        wiring::outside(outside)?;
        control.boot()?;
        control
            .shell("for db in nb sb; do ovsdb-tool create /var/lib/$db.db /usr/share/ovn/ovn-$db.ovsschema; done")?;
        control.shell("ip link set lo up")?;
        control.start(OVN)?;
        wiring::cables(state, CONTROL)?;
        image::build_basic(state)?;
        // kube-ovn removes a chassis that is no node.
        if real.is_some() { image::build_kube_ovn(state) } else { wiring::chassis(control, CONTROL) }?;
        step("OVN is up; starting Kubernetes and three nodes");
    }
    outside.start(ECHO)?;
    control.start(&if real.is_some() { OVN.to_vec() } else { [OVN, SWITCH, CHASSIS].concat() })?;
    each(NODES.map(Some).into_iter().chain([None]), |node| match node {
        Some(node) => prepare_node(state, node),
        None => control.start(KUBERNETES),
    })?;
    each(NODES, |node| state.machine(node.name).start(KUBELET))?;

    let lab = Lab::at(state.clone())?;
    if fresh {
        if real.is_some() { kube_ovn::install(&lab) } else { standin::install(&lab) }?;
        eventually("the external network is accepted", || lab.apply(include_str!("../assets/external.yaml")))?;
        lab.apply(include_str!("../assets/kube-ovn-controller.yaml"))?;
    }
    control.start(state.network_controller())?;
    each(NODES, |node| state.machine(node.name).start(state.network_daemon()))?;
    lab.until_ready(&NODES)?;
    if fresh {
        step("the nodes are Ready");
    }
    state.write(COMPLETE, identity)?;
    Ok(lab)
}

/// Everything on a node but Kubernetes.
pub fn prepare_node(state: &State, node: Host) -> Result<()> {
    let machine = state.machine(node.name);
    if !machine.path("/run/lab/wired").is_ok_and(|mark| mark.exists()) {
        machine.boot()?;
        wiring::cables(state, node)?;
        wiring::chassis(machine, node)?;
        machine.shell("sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1; nft -f /lab/config/node.nft")?;
        if state.has_real_kube_ovn() { kube_ovn::prepare_node(machine) } else { wiring::join(machine, node) }?;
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

/// Halts every machine, also of the further labs, and empties the folder. Mounts exist only inside the machines, so none is in the way.
fn clear(state: &State) -> Result<()> {
    each(2..=state.count(), |number| clear(&state.numbered(number)))?;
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
    if state.has_real_kube_ovn() { kube_ovn::write_cni(state) } else { standin::write_cni(state) }?;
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
