//! The module from `preflight` to `cleanup`, on a network where it may set no pairs.

use std::fs;

use anyhow::Result;
use lab::openstack::Message;
use serde_json::json;

use super::world::{World, add_routes, set_pairs};
use crate::turn;

#[test]
fn the_commands_serve_the_module_and_cleanup_removes_only_its_routes() -> Result<()> {
    const THEIRS: &str = "10.244.200.0/24 via 192.0.2.50";
    let _turn = turn::sandbox();
    let world = World::start("commands")?;
    let file = world.sandbox.server.folder().join("cloud.conf");
    fs::write(&file, world.project.cloud_conf())?;
    let says = |command: &str, code, parts: &[&str]| {
        world.sandbox.until_says(
            &format!("{command} --module cloud-routes --cloud-config {}", file.display()),
            code,
            parts,
        )
    };
    says("preflight", 1, &["no node has a pod CIDR"])?;
    let port = world.machine("a", &["10.244.1.0/24"], &["192.0.2.11"])?;
    add_routes(&world.project, &[THEIRS])?;
    says("preflight", 0, &["found the router", "cloudRoutes:\n    mode: manage", "egress:\n    mode: \"off\""])?;

    let forbidden = json!({"NeutronError": {"type": "PolicyNotAuthorized", "message": "not the network's owner"}});
    world.tap.hook(move |request| {
        request.start.starts_with("PUT /v2.0/ports").then(|| Message::reply(403, forbidden.clone()))
    });
    let postern = world.serve(&[])?;
    says("explain a", 1, &["Node a is not routed", "addressPairs=false", "to do: add the route"])?;
    drop(postern);

    let postern = world.serve(&["addressPairs=false"])?;
    says("explain a", 0, &["Node a is routed", "the router has a route to 10.244.1.0/24 via 192.0.2.11"])?;
    world.sandbox.until_says("status", 1, &["manage, 1 of 1 node in order"])?;
    drop(postern);

    says("cleanup --all --dry-run", 0, &["remove the route to 10.244.1.0/24 via 192.0.2.11 (dry run)"])?;
    assert_eq!(world.project.routes()?.len(), 2);
    // The network's owner has set this pair, and the tap would refuse its removal.
    set_pairs(&world.project, &port, ["10.244.1.0/24"])?;
    says("cleanup --all", 0, &["delete ConfigMap postern-system/postern-routes"])?;
    assert_eq!(world.project.routes()?, [THEIRS]);
    says("explain a", 1, &["Node a is not routed", "to do: add the route"])?;
    says("cleanup --all", 0, &["nothing to remove"])
}
