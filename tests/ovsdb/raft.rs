//! Clustered databases.

use postern::ovn::{Error, Ovn, OvnView};
use tokio::runtime::Builder;

use crate::{
    fixture::{apply, config, down_with, gateway, owner, plan, populate, session, until, up_after, versions, writer},
    server::{Server, leader, wait},
};

/// The members, and their endpoints with the first leader last.
fn cluster(size: usize) -> (Vec<Server>, String) {
    let members = Server::cluster(size);
    populate(&members[0]);
    let endpoints: Vec<_> = members.iter().rev().map(Server::endpoint).collect();
    (members, endpoints.join(","))
}

#[tokio::test]
async fn the_client_follows_the_lead_when_the_leader_is_killed() {
    let (mut members, endpoints) = cluster(3);
    let ovn = writer(&endpoints).await;
    for host in 10..30 {
        apply(&ovn, &[("a", &gateway("a", &[host]))]).await;
    }
    let (first, killed) = (session(&ovn), leader(&members));
    ovn.take_changes();

    members[killed].stop();
    // The client's task does not run during these blocking calls, so it misses the edit and has to ask for it.
    members[leader(&members)].nbctl("pg-set-ports a.group p3 -- lsp-add s later");
    up_after(&ovn, first).await;
    let changes = ovn.take_changes();
    assert!(!changes.everything, "only what was missed is fetched");
    assert!(changes.ports.contains("later") && changes.members.contains_key(&owner("a").key));

    assert!(!ovn.is_locked());
    ovn.lock().await.unwrap();
    let rows = gateway("a", &[10, 11]);
    apply(&ovn, &[("a", &rows)]).await;
    let fresh = Ovn::connect(config(&endpoints));
    up_after(&fresh, 0).await;
    assert_eq!(fresh.read().rows(&owner("a").key), Some(rows.normalized()));
}

#[tokio::test]
async fn a_follower_is_refused_and_so_is_a_leader_without_a_quorum() {
    let (mut members, endpoints) = cluster(3);
    let lead = leader(&members);
    let follower = Ovn::connect(config(&members[(lead + 1) % 3].endpoint()));
    down_with(&follower, "not the cluster's leader").await;

    let ovn = writer(&endpoints).await;
    members[(lead + 1) % 3].stop();
    members[(lead + 2) % 3].stop();
    down_with(&ovn, &format!("{}: this member is cut off", members[lead].endpoint())).await;
    members[(lead + 1) % 3].restart();
    until(&ovn, "the quorum is back", || session(&ovn) > 1).await;
}

#[test]
fn a_paused_client_cannot_commit_through_a_member_that_lost_the_lead() {
    let (members, endpoints) = cluster(3);
    // A runtime that nobody drives is a paused process.
    let [paused, running] = [(); 2].map(|()| Builder::new_current_thread().enable_all().build().unwrap());
    let deposed = paused.block_on(writer(&endpoints));
    let transaction = plan(&deposed, &[("a", &gateway("a", &[10]))]);

    let old = leader(&members);
    members[old].control("cluster/failure-test", &["transfer-leadership"]);
    wait("the lead moves", || leader(&members) != old);
    let successor = running.block_on(writer(&endpoints));

    let error = paused.block_on(deposed.commit(transaction)).unwrap_err();
    assert!(matches!(error, Error::Interrupted | Error::Down(_)), "{error}");
    paused.block_on(up_after(&deposed, 1));
    assert!(!deposed.is_locked());
    running.block_on(apply(&successor, &[("b", &gateway("b", &[]))]));
    let rows = versions(&members[leader(&members)]);
    assert!(rows.iter().all(|row| row["external_ids"].to_string().contains("shop/b")), "{rows:?}");
}

#[tokio::test]
async fn a_leader_that_went_back_in_time_is_doubted_and_then_believed() {
    let (mut members, endpoints) = cluster(1);
    let backup = members[0].backup();
    let ovn = writer(&endpoints).await;
    for host in 10..20 {
        apply(&ovn, &[("a", &gateway("a", &[host]))]).await;
    }
    ovn.take_changes();

    members[0].restore(&backup);
    down_with(&ovn, "was already seen").await;
    assert_eq!(ovn.read().owners(), [owner("a").key]);
    up_after(&ovn, 1).await;
    assert!(ovn.take_changes().everything);
    assert_eq!(ovn.read().owners(), []);
}
