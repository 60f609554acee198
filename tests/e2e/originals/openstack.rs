//! `cloud_routes` and cloud-provider-openstack's route controller, each in a project of its own.

use std::{collections::BTreeMap, fs};

use anyhow::Result;
use lab::Json;
use serde_json::{Value, json};

use super::{Original, SEEDS, program, until_alike, until_quiet};
use crate::{
    cloud_routes::world::{World, add_routes},
    turn,
};

const MACHINES: u8 = 4;

fn start(world: &World) -> Result<Original> {
    // It must not ask the metadata service.
    let rest = "\n[LoadBalancer]\nenabled = false\n\n[Metadata]\nsearch-order = configDrive\n";
    fs::write(world.sandbox.server.folder().join("cloud.conf"), world.project.cloud_conf() + rest)?;
    let kubeconfig = world.sandbox.server.kubeconfig("admin");
    let flags = "--cloud-provider=openstack --cloud-config=cloud.conf --controllers=node-route-controller \
                 --allocate-node-cidrs --configure-cloud-routes --cluster-cidr=10.244.0.0/16,fd00:244::/48 \
                 --route-reconciliation-period=1s --leader-elect=false --secure-port=0 --webhook-secure-port=0";
    let mut command = program("openstack-cloud-controller-manager", &kubeconfig)?;
    Original::start(command.args(flags.split_whitespace()).arg("--kubeconfig").arg(kubeconfig), &world.sandbox)
}

fn addresses(machine: u8) -> [String; 2] {
    [format!("192.0.2.1{machine}"), format!("2001:db8::1{machine}")]
}

/// Odd nodes have IPv4 pods, and even ones IPv6. With both, the original's two writes to a port can lose a pair.
fn family(node: u8) -> usize {
    usize::from(node.is_multiple_of(2))
}

fn add_node(world: &World, node: u8, machine: u8) -> Result<()> {
    let (cidrs, addresses) = ([format!("10.244.{node}.0/24"), format!("fd00:244:0:{node}::/64")], addresses(machine));
    world.node(&format!("n{node}"), &[&cidrs[family(node)]], &[&addresses[0], &addresses[1]])
}

/// The routes, each node's condition, and the pairs that the port of each node has for it.
fn written(world: &World, ports: &[String], nodes: &BTreeMap<u8, u8>) -> Result<Value> {
    let mut written = json!({"routes": world.project.routes()?});
    for (node, machine) in nodes {
        let condition = world.condition(&format!("n{node}"))?;
        let mut pairs = world.pairs(&ports[usize::from(*machine)])?;
        pairs.retain(|pair| pair.contains(&format!(".{node}.")) || pair.contains(&format!(":{node}:")));
        written[node.to_string()] = json!([condition["status"], condition["reason"], condition["message"], pairs]);
    }
    Ok(written)
}

#[test]
#[ignore = "needs POSTERN_ORIGINALS"]
fn the_same_history_gives_the_same_routes_and_manage_has_nothing_to_add() -> Result<()> {
    let _turn = turn::quiet_sandbox();
    let both = [World::start("original")?, World::start("postern")?];
    let add_ports = |world: &World| {
        (0..MACHINES).map(addresses).map(|[v4, v6]| world.project.add_port(&[&v4, &v6])).collect::<Result<Vec<_>>>()
    };
    let ports = [add_ports(&both[0])?, add_ports(&both[1])?];
    both.iter().try_for_each(|world| add_routes(&world.project, &["172.16.0.0/24 via 192.0.2.50"]))?;
    let _original = start(&both[0])?;
    let (observer, _postern) = (both[0].serve(&["mode=observe", "resyncSeconds=1"])?, both[1].serve(&[])?);
    // Each node's machine.
    let mut nodes = BTreeMap::<u8, u8>::new();
    for (seed, mut random) in SEEDS.map(|seed| (seed, fastrand::Rng::with_seed(seed))) {
        for step in 0..8 {
            let node = random.u8(1..MACHINES);
            let name = format!("n{node}");
            let free = random
                .choice((0..MACHINES).filter(|it| !nodes.values().any(|used| used == it)).collect::<Vec<_>>())
                .unwrap();
            let (exists, is_removed) = (nodes.contains_key(&node), nodes.contains_key(&node) && random.bool());
            for world in &both {
                match (exists, is_removed) {
                    (false, _) => add_node(world, node, free),
                    (true, true) => world.remove(&name),
                    (true, false) => world.readdress(&name, &addresses(free).each_ref().map(String::as_str)),
                }?;
            }
            if is_removed {
                nodes.remove(&node)
            } else {
                nodes.insert(node, free)
            };
            until_alike(&format!("step {step} of seed {seed}, which leaves {nodes:?}"), &observer, || {
                let all = [written(&both[0], &ports[0], &nodes)?, written(&both[1], &ports[1], &nodes)?];
                let routes = all[0]["routes"].items();
                let is_routed = |(node, machine): (&u8, &u8)| {
                    routes.iter().any(|it| it.text().ends_with(&addresses(*machine)[family(*node)]))
                };
                anyhow::ensure!(routes.len() == 1 + nodes.len() && nodes.iter().all(is_routed), "{all:?}");
                Ok(all)
            })?;
        }
    }
    for (world, ports) in both.iter().zip(&ports) {
        eprintln!(
            "pairs of {}: {:?}",
            world.project.name,
            ports.iter().map(|port| world.pairs(port)).collect::<Result<Vec<_>>>()?
        );
    }

    drop(observer);
    let postern = both[0].serve(&["resyncSeconds=1"])?;
    assert_eq!(until_quiet(&postern)?, 0);
    // Both race to route a new node. Then the original deletes someone else's route, which Postern would not.
    add_node(&both[0], 9, (0..MACHINES).find(|it| !nodes.values().any(|used| used == it)).unwrap())?;
    both[0].until_routed("n9")?;
    until_quiet(&postern)?;
    let routes = both[0].project.routes()?;
    add_routes(&both[0].project, &["10.244.200.0/24 via 192.0.2.50"])?;
    both[0].until_routes(&routes.iter().map(String::as_str).collect::<Vec<_>>())?;
    assert_eq!((postern.metric("postern_contested_objects")?, routes.len()), (0, 2 + nodes.len()));
    Ok(())
}
