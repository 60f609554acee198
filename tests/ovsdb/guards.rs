//! What must not commit: a plan from a stale cache, or one from a deposed client.

use postern::ovn::{Error, Ovn, Rows, Stats};
use serde_json::json;

use crate::fixture::{
    POLICY, apply, config, gateway, names, plan, policy_at, setup, until, up_after, versions, writer,
};

/// Plans `wanted` for the owner `a`, lets `edit` get in first, and expects the guard on `table` to fail.
async fn overtaken(wanted: &Rows, edit: &str, table: &'static str) {
    let (server, ovn) = setup().await;
    apply(&ovn, &[("a", &gateway("a", &[10]))]).await;
    let transaction = plan(&ovn, &[("bystander", &gateway("bystander", &[])), ("a", wanted)]);
    let session = server.select("BFD")[0]["_uuid"][1].as_str().unwrap().to_owned();
    server.nbctl(&edit.replace("DROP", &policy_at(&server, 29001)).replace("SESSION", &session));

    let before = versions(&server);
    let error = ovn.commit(transaction).await.expect_err(edit);
    assert_eq!(error, Error::Conflict { table }, "{edit}");
    assert!(error.is_conflict());
    assert_eq!(versions(&server), before, "{edit}");
    assert_eq!(ovn.stats(), Stats { transactions: 1, failures: 1, reconnects: 0 });
}

#[tokio::test]
async fn a_change_fails_if_any_row_of_its_owner_changed() {
    for (edit, table) in [
        ("set Logical_Router_Policy DROP match=ip6", POLICY),
        ("remove Logical_Router r policies DROP", POLICY),
        ("destroy BFD SESSION", "BFD"),
        ("destroy Address_Set a.set", "Address_Set"),
        ("set Port_Group a.group name=other", "Port_Group"),
        ("set Logical_Router r name=other", "Logical_Router"),
    ] {
        overtaken(&gateway("a", &[10, 11]), edit, table).await;
    }
}

#[tokio::test]
async fn a_change_fails_if_someone_took_a_name_that_it_needs() {
    for (edit, table) in
        [("create BFD logical_port=lrp dst_ip=10.0.0.10", "BFD"), ("create Address_Set name=a.set", "Address_Set")]
    {
        let (server, ovn) = setup().await;
        let transaction = plan(&ovn, &[("a", &gateway("a", &[10]))]);
        server.nbctl(edit);
        let before = versions(&server);
        let error = ovn.commit(transaction).await.expect_err(edit);
        assert!(error.is_conflict() && error.to_string().contains(table), "{error}");
        assert_eq!(versions(&server), before, "{edit}");
    }
}

/// A guard could find such a row only by searching the whole table.
#[tokio::test]
async fn a_row_that_appears_under_the_owners_name_meanwhile_goes_with_the_next_change() {
    let (server, ovn) = setup().await;
    let rows = gateway("a", &[10]);
    let transaction = plan(&ovn, &[("a", &rows)]);
    server.nbctl(
        "--id=@p create Logical_Router_Policy action=drop external_ids:vendor=postern \
         external_ids:vpc-egress-gateway=shop/a -- add Logical_Router r policies @p",
    );
    ovn.commit(transaction).await.unwrap();
    assert_eq!(server.select(POLICY).len(), 3);
    apply(&ovn, &[("a", &rows)]).await;
    assert_eq!(server.select(POLICY).len(), 2);
}

#[tokio::test]
async fn a_change_of_members_fails_if_those_members_or_the_owner_changed() {
    let rows = Rows { port_groups: [("a.group".to_owned(), names(&["p1", "p2"]))].into(), ..gateway("a", &[10]) };
    for edit in ["pg-set-ports a.group p1", "pg-set-ports a.group p0 p1 p2", "clear Port_Group a.group external_ids"] {
        overtaken(&rows, edit, "Port_Group").await;
    }
}

#[tokio::test]
async fn a_removal_fails_if_a_row_changed_hands_or_routers() {
    overtaken(&Rows::default(), "set BFD SESSION external_ids:vendor=other", "BFD").await;
    let moved = "add Logical_Router r2 policies DROP -- remove Logical_Router r policies DROP";
    overtaken(&Rows::default(), moved, "Logical_Router").await;
}

#[tokio::test]
async fn a_session_is_not_taken_from_an_owner_that_is_no_longer_ours() {
    let (server, ovn) = setup().await;
    apply(&ovn, &[("a", &gateway("a", &[10]))]).await;
    let transaction = plan(&ovn, &[("b", &gateway("b", &[10]))]);
    server.transact(&json!([{"op": "update", "table": "BFD", "where": [], "row": {"external_ids": ["map", []]}}]));
    assert_eq!(ovn.commit(transaction).await, Err(Error::Conflict { table: "BFD" }));
}

#[tokio::test]
async fn the_work_of_ovn_and_of_others_is_no_conflict() {
    let (server, ovn) = setup().await;
    apply(&ovn, &[("a", &gateway("a", &[10]))]).await;
    let transaction = plan(&ovn, &[("a", &gateway("a", &[10, 11]))]);
    server.transact(&json!([{"op": "update", "table": "BFD", "where": [], "row": {"status": "up"}}]));
    server.nbctl("lr-policy-add r 100 ip4 allow -- lsp-del p0");
    ovn.commit(transaction).await.unwrap();
    assert_eq!(server.select(POLICY).len(), 3);
}

#[tokio::test]
async fn only_the_client_that_locked_last_can_commit() {
    let (server, first) = setup().await;
    let rows = gateway("a", &[10]);
    let standby = Ovn::connect(config(&server.endpoint()));
    up_after(&standby, 0).await;
    assert!(first.is_locked() && !standby.is_locked());
    assert_eq!(standby.commit(plan(&standby, &[("a", &rows)])).await, Err(Error::NotLockOwner));

    let second = writer(&server.endpoint()).await;
    let error = first.commit(plan(&first, &[("a", &rows)])).await.unwrap_err();
    assert_eq!((error.is_conflict(), error), (false, Error::NotLockOwner));
    assert!(!first.is_locked());
    assert!(versions(&server).is_empty());

    first.lock().await.unwrap();
    first.lock().await.unwrap();
    until(&second, "the lock is lost", || !second.is_locked()).await;
    apply(&first, &[("a", &rows)]).await;
}
