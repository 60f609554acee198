//! The real kube-ovn and Multus in the stand-in's place, from the folder that `$POSTERN_KUBE_OVN` names.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::addresses::{CONTROL, DEFAULT_SUBNET, DEFAULT_VPC};
use crate::api::{Json, Kind};
use crate::handle::Lab;
use crate::machine::Machine;
use crate::process::Run;
use crate::state::{State, setting};
use crate::wait::eventually;

/// The lab's copy of the folder, which every machine sees.
const COPY: &str = "kube-ovn";
const NEEDED: [&str; 8] = [
    "bin/kube-ovn-controller",
    "bin/kube-ovn-daemon",
    "bin/kube-ovn",
    "bin/init-vpc-egress-gateway.sh",
    "bin/ovn-northd",
    "bin/ovn-controller",
    "bin/multus",
    "crds",
];
const BFD_PORT: &str = "10.255.255.255,fd00:ffff::ffff";

/// The folder, if the user asks for the real kube-ovn.
pub fn wanted() -> Result<Option<PathBuf>> {
    let Some(folder) = setting("POSTERN_KUBE_OVN") else { return Ok(None) };
    let shown = folder.display();
    let absolute = folder.canonicalize().with_context(|| format!("cannot open POSTERN_KUBE_OVN, which is {shown}"))?;
    let missing: Vec<&str> = NEEDED.into_iter().filter(|name| !absolute.join(name).exists()).collect();
    ensure!(missing.is_empty(), "POSTERN_KUBE_OVN, which is {shown}, lacks {}; see docs/lab.md", missing.join(", "));
    Ok(Some(absolute))
}

pub fn copy(state: &State, folder: &Path) -> Result<()> {
    Command::new("cp").arg("-RL").arg(folder).arg(state.path(COPY)).run().map(drop)
}

impl State {
    pub fn has_real_kube_ovn(&self) -> bool {
        self.path(COPY).exists()
    }
}

pub fn write_cni(state: &State) -> Result<()> {
    let primary = json!({
        "cniVersion": "0.3.1",
        "name": "kube-ovn",
        "type": "kube-ovn",
        "server_socket": "/run/openvswitch/kube-ovn-daemon.sock",
    });
    let multus = json!({
        "cniVersion": "0.3.1",
        "name": "multus",
        "type": "multus",
        "kubeconfig": "/lab/kubeconfig",
        "binDir": "/lab/cni/bin",
        "delegates": [primary],
    });
    state.write("cni/config/multus.conf", multus.to_string())?;
    state.write_program("cni/bin/multus", include_str!("../assets/multus.sh"))?;
    state.write_program("cni/bin/kube-ovn", "#!/bin/sh\nexec /lab/kube-ovn/bin/kube-ovn\n")?;
    state.write_program("cni/bin/macvlan", "#!/bin/sh\nexec /usr/lib/cni/macvlan\n")
}

pub fn prepare_node(machine: Machine) -> Result<()> {
    machine.shell(&format!("mkdir -p /var/log/kube-ovn; echo {} >/etc/openvswitch/system-id.conf", machine.name))?;
    Ok(())
}

/// Installs the CRDs, has the controller make the default Vpc, and gives that a BFD port.
pub fn install(lab: &Lab) -> Result<()> {
    let create = |path: &Path| lab.kubectl(&["create", "-f", &path.to_string_lossy()]);
    create(&lab.state.path(COPY).join("crds")).context("cannot install $POSTERN_KUBE_OVN/crds")?;
    if let Some(upstream) = setting("POSTERN_UPSTREAM") {
        for file in fs::read_dir(upstream.join("crds")).context("cannot read $POSTERN_UPSTREAM/crds")? {
            match create(&file?.path()) {
                Err(error) if !error.to_string().contains("AlreadyExists") => return Err(error),
                _ => {}
            }
        }
    }
    lab.kubectl(&["wait", "--for=condition=Established", "--all", "customresourcedefinitions"])?;
    let control = lab.state.machine(CONTROL.name);
    control.shell("mkdir -p /var/log/kube-ovn")?;
    control.start(lab.state.network_controller())?;
    eventually("kube-ovn has made the default Subnet; see logs/control.kube-ovn.log", || {
        let subnet = lab.api().get(Kind::SUBNET, "", DEFAULT_SUBNET)?;
        ensure!(subnet.condition("Ready")["status"] == "True", "its status is {}", subnet["status"]);
        Ok(())
    })?;
    let port = json!({"spec": {"bfdPort": {"enabled": true, "ip": BFD_PORT}}});
    lab.api().patch(Kind::VPC, "", DEFAULT_VPC, &port).map(drop)
}

impl Lab {
    /// Whether kube-ovn and Multus themselves run, and not the stand-in.
    pub fn has_real_kube_ovn(&self) -> bool {
        self.state.has_real_kube_ovn()
    }

    /// Restarts kube-ovn's controller, and waits until it has done all that it does at a start.
    pub fn restart_kube_ovn(&self) -> Result<()> {
        self.restart_kube_ovn_until("", 1, "Starting workers")
    }

    /// Has kube-ovn run its periodic sweep twice, since it marks in one round and deletes in the next. That takes
    /// twelve minutes by default, so it runs with a shorter period meanwhile. The stand-in sweeps as it starts.
    pub fn sweep(&self) -> Result<()> {
        if self.has_real_kube_ovn() {
            // One more round is part of the start.
            self.restart_kube_ovn_until("--gc-interval=3 --v=4", 4, "start to gc logical switch ports")?;
        }
        self.restart_kube_ovn()
    }

    fn restart_kube_ovn_until(&self, flags: &str, times: usize, line: &str) -> Result<()> {
        let log = self.state.path("logs/control.kube-ovn.log");
        self.stop("kube-ovn")?;
        let before = fs::read_to_string(&log)?.len();
        self.state.network_controller()[0].start_with(self.state.machine(CONTROL.name), flags)?;
        eventually("kube-ovn's controller is at work", || {
            let seen = fs::read_to_string(&log)?[before..].matches(line).count();
            ensure!(seen >= times, "its log has {line:?} {seen} times");
            Ok(())
        })
    }
}
