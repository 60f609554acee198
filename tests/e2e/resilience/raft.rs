//! The lab's northbound database as a cluster of three, for the length of a test.

use std::{
    fs,
    process::{Child, Stdio},
};

use anyhow::{Context, Result, ensure};
use lab::{CONTROL, Lab, NORTHBOUND, Undo, eventually};
use tempfile::TempDir;

/// The first is the port of the lab's own database.
const PORTS: [u16; 3] = [6641, 6651, 6661];

pub struct Raft {
    lab: Lab,
    /// The members, then ovn-northd.
    processes: Vec<Child>,
    folder: TempDir,
    _outages: Vec<Undo>,
}

impl Raft {
    /// kube-ovn is given one address, so it rests meanwhile and no pod can start.
    pub fn take_over(lab: &Lab) -> Result<Self> {
        let mut outages = vec![lab.outage("kube-ovn")?, lab.outage("ovn-northd")?];
        let folder = TempDir::new()?;
        let backup = lab.control().run(lab.command("ovsdb-client").args(["backup", NORTHBOUND]))?;
        fs::write(folder.path().join("backup"), backup)?;
        outages.push(lab.outage("ovn-nb")?);
        outages.reverse();
        let mut raft = Self { lab: lab.clone(), processes: Vec::new(), folder, _outages: outages };

        let peer = |port: u16| format!("tcp:127.0.0.1:{}", port + 2);
        for port in PORTS {
            let create = if port == PORTS[0] {
                format!("--election-timer=2000 create-cluster {port}.db backup {}", peer(port))
            } else {
                format!("join-cluster {port}.db OVN_Northbound {} {}", peer(port), peer(PORTS[0]))
            };
            raft.run("ovsdb-tool", &create)?;
            raft.spawn("ovsdb-server", &format!("{port}.db --remote=ptcp:{port} --unixctl=$DIR/{port}.ctl"))?;
        }
        for port in PORTS {
            eventually("a member has joined", || {
                ensure!(raft.status(port)?.contains("Status: cluster member"));
                Ok(())
            })?;
        }
        let databases = format!("--ovnnb-db={} --ovnsb-db=tcp:{}:6642", raft.endpoints(), CONTROL.v4());
        raft.spawn("ovn-northd", &format!("{databases} --unixctl=$DIR/northd.ctl"))?;
        Ok(raft)
    }

    #[expect(clippy::unused_self, reason = "the endpoints exist only while the cluster does")]
    pub fn endpoints(&self) -> String {
        PORTS.map(|port| format!("tcp:[{}]:{port}", CONTROL.v4())).join(",")
    }

    pub fn kill_leader(&mut self) -> Result<()> {
        let leads = |port: u16| self.status(port).is_ok_and(|status| status.contains("Role: leader"));
        let leader = eventually("OVN has a leader", || PORTS.into_iter().position(leads).context("it has none"))?;
        Ok(self.processes[leader].kill()?)
    }

    fn status(&self, port: u16) -> Result<String> {
        self.run("ovn-appctl", &format!("-t $DIR/{port}.ctl cluster/status OVN_Northbound"))
    }

    fn command(&self, program: &str, arguments: &str) -> std::process::Command {
        let (mut command, folder) = (self.lab.command(program), self.folder.path());
        command.args(arguments.split(' ').map(|argument| argument.replace("$DIR", &folder.to_string_lossy())));
        command.current_dir(folder).env("OVS_RUNDIR", folder).env("OVN_RUNDIR", folder);
        command
    }

    fn run(&self, program: &str, arguments: &str) -> Result<String> {
        self.lab.control().run(&mut self.command(program, arguments))
    }

    fn spawn(&mut self, program: &str, arguments: &str) -> Result<()> {
        let mut command = self.command(program, arguments);
        self.processes.push(self.lab.control().enter(|| Ok(command.stderr(Stdio::null()).spawn()?))?);
        Ok(())
    }
}

impl Drop for Raft {
    fn drop(&mut self) {
        for process in &mut self.processes {
            // One of them is already dead.
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
