//! How the cost of one change grows with the cluster. Each change is made at a usual size and at ten times it.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{
    body::{Body, to_bytes},
    http::{Request, Response},
};
use lab::Json;
use parking_lot::RwLock;
use postern::{
    api::{Cluster, views::Pod},
    egress::{Admitter, Tenancy, admit},
    webhook::Routes,
};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::{
    admission::review,
    control::{Control, Cost},
    figures::{Figures, median, progress},
    host::VALIDATE,
    northbound::POLICY,
    objects::{self, Place},
    server::leader,
};

pub const KEYS: &[&str] = &[
    "node_loss_growth",
    "node_loss_commit_ms",
    "node_loss_elections",
    "other_subnet_growth",
    "pod_event_growth",
    "shared_pod_event_growth",
    "review_growth",
];
/// Gateways and pods.
const SIZES: [(usize, usize); 2] = [(200, 5000), (2000, 50_000)];
const SAMPLES: usize = 51;
const LOSSES: usize = 5;

pub fn measure(figures: &mut Figures, shrink: usize) -> Result<()> {
    let sizes = SIZES.map(|(gateways, pods)| (gateways / shrink, pods / shrink));
    figures.attempt(&KEYS[..4], |figures| many_gateways(figures, sizes));
    figures.attempt(&["pod_event_growth"], |figures| {
        let times = pod_events(&[sizes[0].1 / 10, sizes[0].1, sizes[1].1].map(|pods| (1, pods)))?;
        figures.milliseconds("pod_event_usual_ms", times[1]);
        figures.growth("pod_event", times[0], times[2]);
        Ok(())
    });
    figures.attempt(&["shared_pod_event_growth"], |figures| {
        let times = pod_events(&[(10, sizes[0].1), (100, sizes[0].1)])?;
        figures.growth("shared_pod_event", times[0], times[1]);
        Ok(())
    });
    if figures.wants(&["review_growth"]) {
        figures.growth("review", review_after_a_write(sizes[0].0)?, review_after_a_write(sizes[1].0)?);
    }
    Ok(())
}

fn in_all_namespaces(app: usize) -> Value {
    json!({"sources": [{"pods": {"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": objects::app(app)}}}}]})
}

fn many_gateways(figures: &mut Figures, sizes: [(usize, usize); 2]) -> Result<()> {
    let (mut subnets, mut controls) = (Vec::new(), Vec::new());
    for (gateways, pods) in sizes {
        progress(&format!("planning {gateways} gateways over {pods} pods"));
        let mut control = Control::new(gateways, in_all_namespaces, pods, gateways)?;
        let add_subnet = |number| {
            let spec = json!({"cidrBlock": format!("10.18.{number}.0/24"), "vpc": "other"});
            control.api.subnet(&format!("other-{number}"), &spec);
            Ok(control.settle()?.planning)
        };
        subnets.push(median((0..5).map(add_subnet).collect::<Result<_>>()?));
        controls.push(control);
    }
    let terms = |controls: &[Control]| controls.iter().map(Control::term).sum::<Result<u64>>();
    let before = terms(&controls)?;
    let losses = in_turns(&mut controls, LOSSES, |control, _| lose_a_node(control))?;
    let elections = terms(&controls)? - before;
    figures.growth("other_subnet", subnets[0], subnets[1]);
    let mut growth = |name, time: fn(&Cost) -> Duration| {
        let [small, large] = [0, 1].map(|size| median(losses[size].iter().map(time).collect()));
        figures.growth(name, small, large);
    };
    growth("node_loss", |cost| cost.planning + cost.committing);
    growth("node_loss_step", |cost| cost.planning);
    let longest: Vec<_> = losses[1].iter().map(|cost| cost.longest_commit).collect();
    figures.milliseconds("node_loss_worst_commit_ms", longest.iter().copied().max().unwrap_or_default());
    figures.milliseconds("node_loss_commit_ms", median(longest));
    figures.set("node_loss_transactions", losses[1][0].transactions);
    figures.set("node_loss_elections", elections);
    Ok(())
}

/// The costs at each size. The sizes take turns, because a machine's speed drifts.
fn in_turns(
    controls: &mut [Control],
    samples: usize,
    change: impl Fn(&mut Control, usize) -> Result<Cost>,
) -> Result<Vec<Vec<Cost>>> {
    let mut costs = vec![Vec::new(); controls.len()];
    for sample in 0..samples {
        for (control, costs) in controls.iter_mut().zip(&mut costs) {
            costs.push(change(control, sample)?);
        }
    }
    Ok(costs)
}

fn lose_a_node(control: &mut Control) -> Result<Cost> {
    let gateways = control.api.cluster.gateways.iter().count();
    let on_the_node = |control: &Control| {
        let policies = control.members[leader(&control.members)].select(POLICY);
        let hops = policies.iter().map(|policy| policy["nexthops"].to_string()).collect::<String>();
        (0..gateways)
            .filter(|gateway| hops.contains(&format!("\"{}\"", Place::of_replica(*gateway, 0).address)))
            .count()
    };
    ensure!(on_the_node(control) == gateways, "not every gateway has a next hop on the node");
    control.api.node("node-0", false);
    let cost = control.settle()?;
    ensure!(on_the_node(control) == 0, "next hops are left on the lost node");
    control.api.node("node-0", true);
    control.settle()?;
    Ok(cost)
}

/// For each count of gateways, and of pods that they all select, the time in the step for a pod that leaves or joins.
fn pod_events(sizes: &[(usize, usize)]) -> Result<Vec<Duration>> {
    // Only 22 gateways can have the same sources and the same destinations.
    let spec = |number| {
        let mut spec = in_all_namespaces(0);
        spec["destinations"] = json!({"include": [format!("203.0.113.{number}")]});
        spec
    };
    let plan = |&(gateways, pods): &(usize, usize)| {
        progress(&format!("planning {gateways} gateways over the same {pods} pods"));
        Control::new(gateways, spec, pods, 1)
    };
    let mut controls = sizes.iter().map(plan).collect::<Result<Vec<_>>>()?;
    let costs = in_turns(&mut controls, SAMPLES, |control, sample| {
        let app = if sample.is_multiple_of(2) { "none".into() } else { objects::app(0) };
        control.api.patch::<Pod>(&Place::of_pod(sample / 2, 1).key(), &json!({"metadata": {"labels": {"app": app}}}));
        let cost = control.settle()?;
        ensure!(cost.transactions > 0, "the new label changed no row");
        Ok(cost)
    })?;
    Ok(costs.iter().map(|costs| median(costs.iter().map(|cost| cost.planning).collect())).collect())
}

/// Includes storing the written gateway, so that it does not matter when the rules bring their index up to date.
fn review_after_a_write(gateways: usize) -> Result<Duration> {
    let mut cluster = Cluster::default();
    let stored = |number: usize, generation: usize| {
        let mut gateway = objects::gateway(number, &objects::namespace(number));
        gateway["metadata"]["generation"] = generation.into();
        gateway["spec"]["precedence"] = (generation % 2).into();
        gateway
    };
    let [_, network] = objects::network();
    for mut object in network["items"].items().iter().cloned().chain((0..gateways).map(|number| stored(number, 0))) {
        if object["kind"] == "NetworkAttachmentDefinition" {
            object["metadata"]["namespace"] = "default".into();
        }
        cluster.insert_manifest(&object)?;
    }
    let cluster = Arc::new(RwLock::new(cluster));
    let body = review(&objects::gateway(gateways, &objects::namespace(0))).to_string();
    tokio::runtime::Runtime::new()?.block_on(async {
        let grants_all = tower::service_fn(|_| async {
            Ok::<_, Infallible>(Response::new(Body::from(r#"{"spec": {}, "status": {"allowed": true}}"#)))
        });
        let rules = Admitter::new(
            cluster.clone(),
            kube::Client::new(grants_all, "default"),
            admit::Config::default(),
            Tenancy::default(),
        );
        let (router, mut times) =
            (Routes::new(&mut Registry::default()).admission("egress", Arc::new(rules)).into_router(), Vec::new());
        for sample in 1..=SAMPLES * 10 {
            let request =
                Request::post(VALIDATE).header("content-type", "application/json").body(Body::from(body.clone()))?;
            let (written, began) = (stored(sample % gateways, sample), Instant::now());
            cluster.write().insert_manifest(&written)?;
            let answer = to_bytes(router.clone().oneshot(request).await?.into_body(), usize::MAX).await?;
            times.push(began.elapsed());
            let answer: Value = serde_json::from_slice(&answer)?;
            ensure!(answer["response"]["allowed"] == true, "the verdict is {answer}");
        }
        Ok(median(times))
    })
}
