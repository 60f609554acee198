//! The network of a pod, a node or the outside host.

use std::net::IpAddr;
use std::sync::Arc;

use lab::{Json, Run};
use nix::unistd::Pid;
use serde_json::Value;

use super::cluster::LAB;
use crate::turn;

pub fn ip(address: &str) -> IpAddr {
    address.parse().unwrap()
}

#[derive(Clone)]
pub struct Net(pub Arc<lab::Net>);

impl Net {
    pub fn of(target: &str) -> Self {
        Self(Arc::new(LAB.net(target).unwrap()))
    }

    /// Sockets that `work` opens stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.0.enter(turn::inherit(|| Ok(work()))).unwrap()
    }

    #[track_caller]
    pub fn ip(&self, arguments: &str) -> String {
        self.0.run(LAB.command("ip").args(arguments.split_whitespace())).unwrap()
    }

    #[track_caller]
    pub fn nft(&self, script: &str) {
        self.enter(|| LAB.command("nft").args(["-f", "-"]).feed(script)).unwrap();
    }

    pub fn link_with(&self, address: IpAddr) -> String {
        let links: Vec<Value> = serde_json::from_str(&self.ip("-json address show")).unwrap();
        let holds = |link: &&Value| link["addr_info"].items().iter().any(|held| ip(held["local"].text()) == address);
        links.iter().find(holds).unwrap_or_else(|| panic!("no link has {address}"))["ifname"].text().to_owned()
    }

    pub fn agent(&self) -> Pid {
        self.0.agent().unwrap()
    }
}
