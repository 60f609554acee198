//! What the loop does for every module, shown with the smallest.

use anyhow::{Result, ensure};
use lab::{Kind, RELEASE, RELEASE_NAMESPACE, Sandbox, throughout};
use serde_json::json;

use super::{A_WHILE, CANDIDATE, CRD, Cluster, MANAGE};
use crate::turn;

const CLUSTER_ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "clusterroles");
const B: &str = "b 10.0.0.2 10.0.0.2";
const C: &str = "c 10.0.0.3 10.0.0.3";

fn cluster() -> Result<Cluster> {
    let cluster = Cluster::with_nodes(Sandbox::start()?)?;
    cluster.0.define(&[CRD])?;
    Ok(cluster)
}

#[test]
fn a_restored_etcd_is_noticed() -> Result<()> {
    let _turn = turn::sandbox();
    let mut cluster = cluster()?;
    let _postern = cluster.0.serve(&[MANAGE])?;
    cluster.until(&[B])?;
    cluster.0.server.back_up()?;
    cluster.annotate("b", CANDIDATE, None)?;
    cluster.until(&[C])?;
    // The watches resume from a revision that the restored etcd will not reach for a long time.
    (0..300).try_for_each(|count| cluster.annotate("a", "count", Some(&count.to_string())))?;

    cluster.0.server.restore()?;
    cluster.annotate("a", CANDIDATE, Some("true"))?;
    cluster.annotate("c", CANDIDATE, None)?;
    cluster.ready("b", "False")?;
    cluster.until(&["a 10.0.0.1 10.0.0.1"])
}

#[test]
fn a_standby_lists_everything_again_before_it_acts() -> Result<()> {
    let _turn = turn::sandbox();
    let cluster = cluster()?;
    let lease = json!({"metadata": {"name": RELEASE}, "spec": {"holderIdentity": "rival", "leaseDurationSeconds": 8}});
    cluster.0.api.create(Kind::LEASE, RELEASE_NAMESPACE, &lease)?;
    let _postern = cluster.0.serve(&[MANAGE])?;
    cluster.until(&[B])?;
    // The test's own lists are of one namespace, and do not count.
    let lists = cluster.0.server.pages_served("gateways")?;
    ensure!(lists >= 2, "the Gateways were listed {lists} times");
    Ok(())
}

#[test]
fn a_second_release_stands_by_and_names_the_first_until_that_is_gone() -> Result<()> {
    let _turn = turn::sandbox();
    let cluster = cluster()?;
    let role = json!({"metadata": {"name": "earlier", "labels": {"postern.dev/manages": "egress.gateway-node"}}});
    cluster.0.api.create(CLUSTER_ROLE, "", &role)?;
    let postern = cluster.0.serve(&[MANAGE])?;
    postern.until_logged("uninstall one of the two module=\"gateway_node\" release=\"earlier\"")?;
    throughout(A_WHILE, "nothing is written", || cluster.has(&[]))?;
    cluster.0.api.delete(CLUSTER_ROLE, "", "earlier")?;
    cluster.until(&[B])
}
