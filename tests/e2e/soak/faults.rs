//! The faults of the soak. Each is repaired before the next.

use std::{thread::sleep, time::Duration};

use anyhow::{Context, Result};
use fastrand::Rng;
use lab::{DEFAULT_VPC, Gateway, Json, Kind, Lab, Link, NODES, RELEASE_NAMESPACE, Undo, eventually};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::resilience::controller;

/// From well below every timer to above the time after which a node is NotReady and a Lease has lapsed.
const SECONDS: [u64; 4] = [1, 4, 10, 25];

pub struct Targets<'a> {
    pub lab: &'a Lab,
    pub gateways: &'a [Gateway],
    /// The node that holds nothing whose memory is followed.
    pub spare: &'static str,
}

impl Targets<'_> {
    /// Returns what it did.
    pub fn strike(&self, random: &mut Rng) -> Result<String> {
        let (lab, gateway) = (self.lab, &self.gateways[random.usize(..self.gateways.len())]);
        let (pod, net) = gateway.replicas()?.into_iter().nth(random.usize(..2)).context("a replica is missing")?;
        let (node, seconds) = (NODES[random.usize(..NODES.len())].name, SECONDS[random.usize(..SECONDS.len())]);
        let for_a_while = |what: String, undo: Undo| {
            sleep(Duration::from_secs(seconds));
            undo.now().map(|()| format!("{what} for {seconds} s"))
        };
        let without = |component: &str| for_a_while(format!("no {component}"), lab.outage(component)?);
        let name = &gateway.name;
        match random.u8(..14) {
            0 => Ok(kill(net.agent()?, Signal::SIGKILL).map(|()| format!("an agent of {name} was killed"))?),
            1 => {
                let agent = net.agent()?;
                kill(agent, Signal::SIGSTOP)?;
                // The kubelet may have ended it meanwhile.
                let resume = Undo::new(move || match kill(agent, Signal::SIGCONT) {
                    Ok(()) | Err(Errno::ESRCH) => Ok(()),
                    Err(error) => Err(error.into()),
                });
                for_a_while(format!("an agent of {name} froze"), resume)
            }
            2 => {
                lab.kubectl(&["delete", "pod", &pod, "--namespace", RELEASE_NAMESPACE])?;
                Ok(format!("a pod of {name} was deleted"))
            }
            3 => {
                let requests = json!({"cpu": format!("{}m", random.u16(10..100))});
                eventually("the edit is admitted", || {
                    gateway.patch(&json!({"workload": {"resources": {"requests": requests}}}))
                })?;
                Ok(format!("{name} was rolled"))
            }
            4 => for_a_while("the leader froze".into(), controller::pause(lab, &controller::leader(lab, "")?)?),
            5 => {
                let what = without("apiserver")?;
                // The real kube-ovn exits when it loses its Lease, and no kubelet runs it here.
                ["kube-ovn", "controller-manager", "scheduler"].into_iter().try_for_each(|it| lab.restart(it))?;
                Ok(what)
            }
            6 => {
                let what = without(["ovn-nb", "ovn-sb", "ovn-northd"][random.usize(..3)])?;
                lab.restart("kube-ovn").map(|()| what)
            }
            7 => without("kube-ovn"),
            8 => without(&format!("{node}/{}", ["kubelet", "ovn-controller"][random.usize(..2)])),
            9 => without(self.spare),
            10 => {
                let link = [Link::External, Link::Tunnel, Link::Node][random.usize(..3)];
                for_a_while(format!("{}'s link {link:?} was silent", self.spare), lab.silence(self.spare, link)?)
            }
            11 => {
                let selector = json!({"matchLabels": {"kubernetes.io/hostname": node}});
                lab.api().patch(
                    Kind::VPC,
                    "",
                    DEFAULT_VPC,
                    &json!({"spec": {"bfdPort": {"nodeSelector": selector}}}),
                )?;
                Ok(format!("the BFD port moved to {node}"))
            }
            12 => for_a_while("Postern could not reach OVN".into(), lab.without_northbound()?),
            // Deleting a drop as well would leak by design: see docs/security.md.
            _ => {
                let reroutes =
                    gateway.rows("Logical_Router_Policy")?.into_iter().filter(|row| row["action"] == "reroute");
                let ids: Vec<String> = reroutes.map(|row| row["_uuid"].text().into()).collect();
                let words = ["remove", "Logical_Router", DEFAULT_VPC, "policies"]
                    .into_iter()
                    .chain(ids.iter().map(String::as_str));
                lab.nbctl(&words.collect::<Vec<_>>()).map(|_| format!("the reroutes of {name} were deleted"))
            }
        }
    }
}
