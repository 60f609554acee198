//! The lab, for threads that fail by panicking.

use std::ops::Deref;

use lab::{Json, Kind, Lab, RELEASE, RELEASE_NAMESPACE, Undo};
use serde_json::{Value, json};

use super::wait::until;
use crate::recovery::until_controller_serves;
use crate::turn;

/// The lab of the calling thread's turn.
pub static LAB: CurrentLab = CurrentLab;

pub struct CurrentLab;

impl Deref for CurrentLab {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        turn::current().unwrap()
    }
}

pub fn kubectl(arguments: &[&str]) -> String {
    LAB.kubectl(arguments).unwrap()
}

pub fn nbctl(arguments: &[&str]) -> String {
    LAB.nbctl(arguments).unwrap()
}

pub fn get(kind: Kind, namespace: &str, name: &str) -> Option<Value> {
    LAB.api().find(kind, namespace, name).unwrap()
}

/// Gives the outside host an address for a while.
pub fn outside_address(address: &str, link: &str) -> Undo {
    let which = format!("{address} dev {link}");
    LAB.ip("outside", &format!("address replace {which}")).unwrap();
    Undo::new(move || LAB.ip("outside", &format!("address delete {which}")).map(drop))
}

pub fn stop_controller() -> Undo {
    let scale = |replicas: Value| {
        LAB.api().patch(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE, &json!({"spec": {"replicas": replicas}}))
    };
    let spec = get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE).unwrap()["spec"].take();
    let replicas = spec["replicas"].clone();
    let restart = Undo::new(move || scale(replicas).and_then(|_| until_controller_serves(&LAB)));
    scale(0.into()).unwrap();
    let labels = spec["selector"]["matchLabels"].as_object().unwrap();
    let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={}", value.text())).collect();
    until("the controller's pods are gone", || {
        LAB.api().list(Kind::POD, RELEASE_NAMESPACE, &labels.join(",")).unwrap().is_empty()
    });
    restart
}
