//! The daemons of each machine.

use anyhow::{Context, Result, bail, ensure};

use crate::addresses::{CONTROL, Host, NODES};
use crate::api::{Json, Kind};
use crate::faults::Undo;
use crate::handle::Lab;
use crate::machine::{Machine, OUTSIDE};
use crate::process::Run;
use crate::state::State;
use crate::wait::eventually;

/// A daemon's name, its command, and a command that succeeds once it serves.
///
/// In the command, `$NAME` and `$ADDRESSES` are the machine's, and `$PROXY` is kube-proxy's mode.
#[derive(Clone, Copy)]
pub struct Daemon(pub &'static str, &'static str, &'static str);

pub const ECHO: &[Daemon] = &[Daemon("echo", "/lab/libexec/lab echo", "ss -Htln | grep -q :8080")];

pub const KUBERNETES: &[Daemon] = &[
    Daemon("etcd", "etcd --data-dir=/var/lib/etcd --unsafe-no-fsync --log-level=warn", "ss -Htln | grep -q :2379"),
    Daemon(
        "apiserver",
        "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=192.0.2.10 \
         --tls-cert-file=/lab/pki/server.crt --tls-private-key-file=/lab/pki/server.key \
         --token-auth-file=/lab/pki/tokens.csv --authorization-mode=RBAC --allow-privileged \
         --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=/lab/pki/accounts.pub \
         --service-account-signing-key-file=/lab/pki/accounts.key \
         --service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112 \
         --kubelet-preferred-address-types=InternalIP --enable-aggregator-routing",
        "kubectl --kubeconfig=/lab/kubeconfig get --raw=/readyz",
    ),
    Daemon(
        "controller-manager",
        "kube-controller-manager --kubeconfig=/lab/kubeconfig --leader-elect=false --secure-port=0 \
         --root-ca-file=/lab/pki/ca.crt --service-account-private-key-file=/lab/pki/accounts.key \
         --node-monitor-period=2s --node-monitor-grace-period=16s --kube-api-qps=200 --kube-api-burst=400",
        "true",
    ),
    Daemon("scheduler", "kube-scheduler --kubeconfig=/lab/kubeconfig --leader-elect=false --secure-port=0", "true"),
];

pub const OVN: &[Daemon] = &[
    Daemon(
        "ovn-nb",
        "ovsdb-server /var/lib/nb.db --remote=ptcp:6641 --remote=punix:/run/ovn/ovnnb_db.sock --unixctl=/run/ovn/nb.ctl",
        "ovn-nbctl --timeout=5 init",
    ),
    Daemon(
        "ovn-sb",
        "ovsdb-server /var/lib/sb.db --remote=ptcp:6642 --remote=punix:/run/ovn/ovnsb_db.sock --unixctl=/run/ovn/sb.ctl",
        "ovn-sbctl --timeout=5 init",
    ),
    Daemon("ovn-northd", "ovn-northd", "true"),
];

const STAND_IN: &[Daemon] = &[Daemon("kube-ovn", "/lab/libexec/lab stand-in", "true")];

/// The flags only say where things are. All others keep their defaults, which are also those of kube-ovn's installer.
const KUBE_OVN_CONTROLLER: &[Daemon] = &[Daemon(
    "kube-ovn",
    "POD_NAME=kube-ovn-controller POD_NAMESPACE=kube-system NODE_NAME=$NAME KUBECONFIG=/lab/kubeconfig \
     kube-ovn-controller --kubeconfig=/lab/kubeconfig --ovn-nb-addr=tcp:[192.0.2.10]:6641 \
     --ovn-sb-addr=tcp:[192.0.2.10]:6642 --default-cidr=10.16.0.0/16,fd00:10:16::/112 \
     --node-switch-cidr=100.64.0.0/16,fd00:100:64::/112 --service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112 \
     --image=lab.local/kube-ovn:1",
    "true",
)];

const KUBE_OVN_DAEMON: &[Daemon] = &[Daemon(
    "kube-ovn-daemon",
    "POD_NAME=kube-ovn-cni-$NAME POD_NAMESPACE=kube-system NODE_NAME=$NAME KUBECONFIG=/lab/kubeconfig \
     kube-ovn-daemon --kubeconfig=/lab/kubeconfig --iface=br-phy --ovs-socket=/run/openvswitch/db.sock \
     --bind-socket=/run/openvswitch/kube-ovn-daemon.sock --service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112",
    "test -S /run/openvswitch/kube-ovn-daemon.sock",
)];

/// While this file is in the lab's folder, kube-ovn's daemons start without ARP probing.
const NO_ARP_PROBING: &str = "no-arp-probing";

impl State {
    /// What plays kube-ovn on `control`.
    pub fn network_controller(&self) -> &'static [Daemon] {
        if self.has_real_kube_ovn() { KUBE_OVN_CONTROLLER } else { STAND_IN }
    }

    /// What plays kube-ovn on a node. The stand-in's CNI plugin needs no daemon.
    pub fn network_daemon(&self) -> &'static [Daemon] {
        if self.has_real_kube_ovn() { KUBE_OVN_DAEMON } else { &[] }
    }
}

pub const SWITCH: &[Daemon] = &[
    Daemon(
        "ovsdb-server",
        "ovsdb-server /run/openvswitch/conf.db --remote=punix:/run/openvswitch/db.sock --pidfile",
        "ovs-vsctl --timeout=5 --no-wait init",
    ),
    Daemon("ovs-vswitchd", "ovs-vswitchd --disable-system --pidfile", "ovs-appctl version"),
];

pub const CHASSIS: &[Daemon] = &[Daemon("ovn-controller", "ovn-controller --pidfile", "true")];

pub const RUNTIME: &[Daemon] =
    &[Daemon("containerd", "containerd --config=/lab/config/containerd.toml", "ctr --connect-timeout=1s version")];

pub const KUBELET: &[Daemon] = &[
    Daemon(
        "kubelet",
        "kubelet --config=/lab/config/kubelet.yaml --kubeconfig=/lab/kubeconfig --node-ip=$ADDRESSES \
         --housekeeping-interval=60s",
        "true",
    ),
    Daemon(
        "kube-proxy",
        "kube-proxy --kubeconfig=/lab/kubeconfig --proxy-mode=$PROXY --masquerade-all --oom-score-adj=0 \
         --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0",
        "true",
    ),
];

impl Daemon {
    fn control(self, machine: Machine, action: &str) -> Result<std::process::Command> {
        let mut command = machine.command("start-stop-daemon")?;
        command.args(action.split(' ')).arg(format!("--pidfile=/run/lab/{}.pid", self.0));
        Ok(command)
    }

    /// Does nothing to a daemon that is running.
    fn start(self, machine: Machine) -> Result<()> {
        self.start_with(machine, "")
    }

    pub fn start_with(self, machine: Machine, flags: &str) -> Result<()> {
        let Self(name, line, probe) = self;
        let addresses = Host::node(machine.name).map(|node| format!("{},{}", node.v4(), node.v6()));
        // kube-ovn's rules for Services are written against kube-proxy's iptables mode.
        let proxy = if machine.state.has_real_kube_ovn() { "iptables" } else { "nftables" };
        let is_kube_ovn_daemon = name == KUBE_OVN_DAEMON[0].0;
        if is_kube_ovn_daemon && self.control(machine, "--status")?.run().is_err() {
            // It exits if the socket of its last run is still there.
            machine.shell("rm -f /run/openvswitch/kube-ovn-daemon.sock")?;
        }
        let is_hasty = is_kube_ovn_daemon && machine.state.path(NO_ARP_PROBING).exists();
        let flags = if is_hasty { "--enable-arp-detect-ip-conflict=false" } else { flags };
        let line = format!("{line} {flags}").replace("$ADDRESSES", &addresses.unwrap_or_default());
        let line = line.replace("$NAME", machine.name).replace("$PROXY", proxy);
        // A real node forwards in its kernel. Here the API server's threads would hold packets back, and BFD would flap.
        let line = if name.starts_with("ov") { format!("nice -n -15 {line}") } else { line };
        let log = format!("logs/{}.{name}.log", machine.name);
        let mut start = self.control(machine, "--start --oknodo --background --make-pidfile --startas=/usr/bin/env")?;
        start.arg(format!("--output=/lab/{log}")).arg("--").args(line.split_whitespace()).run()?;
        let serves = eventually(&format!("{name} serves"), || match machine.shell(probe) {
            Err(_) if self.control(machine, "--status")?.run().is_err() => Ok(false),
            result => result.map(|_| true),
        });
        let failure = || format!("{name} did not start; see {}", machine.state.path(&log).display());
        ensure!(serves.with_context(failure)?, failure());
        Ok(())
    }

    fn stop(self, machine: Machine) -> Result<()> {
        self.control(machine, "--stop --oknodo --remove-pidfile --retry=KILL/30")?.run().map(drop)
    }
}

impl Machine<'_> {
    pub fn start(self, daemons: &[Daemon]) -> Result<()> {
        daemons.iter().try_for_each(|daemon| daemon.start(self))
    }
}

fn find<'a>(state: &State, component: &'a str) -> Result<(&'a str, Daemon)> {
    let (machine, name) = match component.split_once('/') {
        Some(parts) => parts,
        None if component == "echo" => (OUTSIDE, component),
        None => (CONTROL.name, component),
    };
    let central = [ECHO, KUBERNETES, OVN, state.network_controller()].concat();
    let nodal = [SWITCH, CHASSIS, RUNTIME, KUBELET, state.network_daemon()].concat();
    let daemons = match machine {
        _ if !component.contains('/') => central.clone(),
        _ if machine == CONTROL.name => [SWITCH, CHASSIS].concat(),
        _ if Host::node(machine).is_some() => nodal.clone(),
        _ => Vec::new(),
    };
    if let Some(daemon) = daemons.into_iter().find(|daemon| daemon.0 == name) {
        return Ok((machine, daemon));
    }
    let names = |daemons: Vec<Daemon>| daemons.iter().map(|daemon| daemon.0).collect::<Vec<_>>().join(", ");
    bail!("there is no {component}; name one of {}, a node, or NODE/ and one of {}", names(central), names(nodal))
}

impl Lab {
    /// Kills a daemon (`apiserver`, `ovn-nb`, `kube-ovn`, `node1/kubelet`…), or cuts a node's power (`node1`).
    pub fn stop(&self, component: &str) -> Result<()> {
        if Host::node(component).is_some() {
            return self.state.machine(component).halt();
        }
        let (machine, daemon) = find(&self.state, component)?;
        daemon.stop(self.state.machine(machine))
    }

    /// Starts what [`Lab::stop`] stopped, and waits until it serves.
    pub fn start(&self, component: &str) -> Result<()> {
        if let Some(node) = Host::node(component) {
            crate::lifecycle::prepare_node(&self.state, node)?;
            self.state.machine(node.name).start(&[KUBELET, self.state.network_daemon()].concat())?;
            return self.until_ready(&[node]);
        }
        let (machine, daemon) = find(&self.state, component)?;
        daemon.start(self.state.machine(machine))
    }

    pub fn restart(&self, component: &str) -> Result<()> {
        self.stop(component)?;
        self.start(component)
    }

    /// Takes away the seconds that the real kube-ovn adds to each pod's start, which hide races. The stand-in adds none.
    pub fn without_arp_probing(&self) -> Result<Undo> {
        let restart = |lab: &Self| {
            let daemons = NODES
                .iter()
                .flat_map(|node| lab.state.network_daemon().iter().map(|it| format!("{}/{}", node.name, it.0)));
            daemons.into_iter().try_for_each(|daemon| lab.restart(&daemon))
        };
        self.state.write(NO_ARP_PROBING, "")?;
        let lab = self.clone();
        let undo = Undo::new(move || {
            std::fs::remove_file(lab.state.path(NO_ARP_PROBING))?;
            restart(&lab)
        });
        restart(self).map(|()| undo)
    }

    pub(crate) fn until_ready(&self, nodes: &[Host]) -> Result<()> {
        eventually("the nodes are Ready", || {
            for node in nodes {
                let object = self.api().get(Kind::NODE, "", node.name)?;
                ensure!(
                    object.condition("Ready")["status"] == "True",
                    "{} is {}",
                    node.name,
                    object.condition("Ready")
                );
                let taints = object["spec"]["taints"].items();
                let ends = ["/not-ready", "/unreachable", "/network-unavailable"];
                let held = taints.iter().any(|taint| ends.iter().any(|end| taint["key"].text().ends_with(end)));
                ensure!(!held, "{} has the taints {taints:?}", node.name);
                self.state.machine(node.name).shell(if self.has_real_kube_ovn() {
                    "iptables -t nat -S KUBE-SERVICES; ip6tables -t nat -S OVN-POSTROUTING"
                } else {
                    "nft list table ip kube-proxy; ovs-vsctl get interface ovn0-ovs external_ids:ovn-installed"
                })?;
            }
            Ok(())
        })
    }

    pub(crate) fn running_nodes(&self) -> impl Iterator<Item = Machine<'_>> {
        NODES.iter().map(|node| self.state.machine(node.name)).filter(|machine| machine.is_running())
    }
}
