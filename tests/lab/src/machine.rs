//! A machine is a set of namespaces with an init process. Killing that process ends everything in them.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::net::Net;
use crate::process::{LAZY_GO, Run, SERIAL_GO};
use crate::state::{State, sha256};
use crate::wait::eventually;

pub const OUTSIDE: &str = "outside";
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin:/opt/kube/bin";

#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub state: &'a State,
    pub name: &'a str,
}

impl State {
    pub fn machine<'a>(&'a self, name: &'a str) -> Machine<'a> {
        Machine { state: self, name }
    }
}

impl Machine<'_> {
    fn file(self, name: &str) -> PathBuf {
        self.state.path("machines").join(self.name).join(name)
    }

    /// The init process. Its start time and the boot's id tell it from a stranger that got the same number.
    pub fn init(self) -> Result<i32> {
        let living = || {
            let record = fs::read_to_string(self.file("init")).ok()?;
            let pid = record.split(' ').next()?;
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            let fields: Vec<&str> = stat.rsplit(") ").next()?.split(' ').collect();
            let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
            (fields[0] != "Z" && record == format!("{pid} {} {boot}", fields.get(19)?)).then(|| pid.parse().ok())?
        };
        living().with_context(|| format!("{} is not running; `make lab-up` starts it", self.name))
    }

    pub fn is_running(self) -> bool {
        self.init().is_ok()
    }

    /// Where the host sees a file of this machine.
    pub fn path(self, inside: &str) -> Result<PathBuf> {
        Ok(format!("/proc/{}/root{inside}", self.init()?).into())
    }

    pub fn net(self) -> Result<Net> {
        Net::open(format!("/proc/{}/ns/net", self.init()?).as_ref())
    }

    pub fn boot(self) -> Result<()> {
        self.halt()?;
        fs::create_dir_all(self.file("disk"))?;
        let log_path = self.state.path(format!("logs/{}.boot.log", self.name));
        let log = File::create(&log_path)?;
        let id = format!("postern-lab-{:.8}", sha256(self.state.folder().as_os_str().as_encoded_bytes()));
        let mut command = Command::new("setsid");
        command.args(["--wait", "sh"]).arg(self.state.path("scripts/boot.sh")).arg(self.state.folder());
        command.args([self.name, &id]).env_clear().env("PATH", PATH).current_dir("/");
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let mut child = child.context("cannot run setsid; install util-linux")?;
        eventually("the machine starts or fails", || {
            ensure!(self.is_running() || child.try_wait()?.is_some(), "{} is still starting", self.name);
            Ok(())
        })?;
        ensure!(self.is_running(), "{} did not start: {}", self.name, fs::read_to_string(log_path)?.trim());
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    /// Cuts the power. What the machine keeps under `/var/lib` stays.
    pub fn halt(self) -> Result<()> {
        if let Ok(init) = self.init() {
            kill(Pid::from_raw(init), Signal::SIGKILL)?;
            eventually("the machine has stopped", || {
                ensure!(!self.is_running(), "{} runs", self.name);
                Ok(())
            })?;
        }
        for cgroup in fs::read_to_string(self.file("cgroups")).unwrap_or_default().lines().map(Path::new) {
            eventually("the machine's cgroups are empty", || remove_cgroup(cgroup))?;
        }
        Ok(())
    }

    /// Removes the cgroups that the machines shared. Only the last one to halt succeeds.
    pub fn release(self) {
        for cgroup in fs::read_to_string(self.file("cgroups")).unwrap_or_default().lines() {
            Path::new(cgroup).parent().map(fs::remove_dir);
        }
    }

    /// A program of the machine's own file system, in all of its namespaces and in its cgroups.
    pub fn command(self, program: &str) -> Result<Command> {
        const ENTER: &str = r#"while read -r cgroup; do echo $$ >"$cgroup/daemons/cgroup.procs"; done <"$0"
            exec nsenter --mount --net --pid --uts --ipc --cgroup --target "$@""#;
        let mut command = Command::new("/bin/sh");
        command.arg0("sh").args(["-ec", ENTER]).arg(self.file("cgroups")).arg(self.init()?.to_string());
        // These folders exist only with the real kube-ovn, whose patched OVN must hide Debian's.
        command.args(["--", program]).env_clear().env("PATH", format!("/lab/kube-ovn/bin:{PATH}"));
        command.env("LD_LIBRARY_PATH", "/lab/kube-ovn/lib").envs([LAZY_GO, SERIAL_GO]);
        Ok(command)
    }

    pub fn shell(self, script: &str) -> Result<String> {
        self.command("sh")?.args(["-ec", script]).run().with_context(|| format!("on {}: {script}", self.name))
    }
}

fn remove_cgroup(cgroup: &Path) -> Result<()> {
    let Ok(entries) = fs::read_dir(cgroup) else { return Ok(()) };
    for child in entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
        remove_cgroup(&child)?;
    }
    fs::remove_dir(cgroup).with_context(|| format!("cannot remove {}", cgroup.display()))
}
