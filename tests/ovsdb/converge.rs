//! Wanted rows become present rows, and stay so.

use postern::ovn::{Action, Obstacle, Ovn, OvnView, Owner, Rows, Transaction};
use serde_json::json;

use crate::{
    fixture::{
        POLICY, apply, catch_up, config, contents, gateway, hop, names, owner, plan, policy_at, setup, try_plan,
        up_after, versions,
    },
    server::Server,
};

#[tokio::test]
async fn rows_reach_the_database_in_the_form_that_ovn_reads() {
    let (server, ovn) = setup().await;
    let mut rows = gateway("a", &[11, 10]);
    rows.address_sets.get_mut("a.set").unwrap().insert("10.3.0.9/24".parse().unwrap());
    apply(&ovn, &[("a", &rows)]).await;

    let set = &server.select("Address_Set")[0];
    assert_eq!(set["addresses"], json!(["set", ["10.1.0.0/24", "10.2.0.7", "10.3.0.0/24", "fd00::/64"]]));
    let labels = json!([["postern.dev/uid", "uid-a"], ["vendor", "postern"], ["vpc-egress-gateway", "shop/a"]]);
    assert_eq!(set["external_ids"][1], labels);
    assert_eq!(
        server.nbctl("lr-policy-list r").split_whitespace().collect::<Vec<_>>().join(" "),
        "Routing Policies 29002 ip4.src == $a.group_ip4 reroute 10.0.0.10, 10.0.0.11 bfd \
         29001 ip4.src == $a.group_ip4 drop"
    );
    let session = &server.select("BFD")[0];
    assert_eq!([&session["min_rx"], &session["min_tx"], &session["detect_mult"]], [100, 200, 3]);
    assert_eq!(ovn.read().rows(&owner("a").key), Some(rows.normalized()));
    assert_eq!(ovn.read().owners(), [owner("a").key]);
}

#[tokio::test]
async fn a_restarted_client_writes_nothing() {
    let (server, ovn) = setup().await;
    let (a, b) = (gateway("a", &[10, 11, 12]), gateway("b", &[]));
    apply(&ovn, &[("a", &a), ("b", &b)]).await;
    assert_eq!(ovn.stats().transactions, 1);

    let restarted = Ovn::connect(config(&server.unix_endpoint()));
    up_after(&restarted, 0).await;
    let transaction = plan(&restarted, &[("a", &a), ("b", &b)]);
    assert!(transaction.is_empty());
    restarted.commit(transaction).await.unwrap();
    assert_eq!(restarted.stats().transactions, 0);
}

#[tokio::test]
async fn a_change_of_members_is_a_mutation_of_one_row() {
    let (server, ovn) = setup().await;
    let mut rows = gateway("a", &[10]);
    apply(&ovn, &[("a", &rows)]).await;
    rows.port_groups.insert("a.group".to_owned(), names(&["p1", "p2", "absent"]));
    let transaction = plan(&ovn, &[("a", &rows)]);
    assert_eq!(transaction.describe(), ["shop/a: change Port_Group a.group: ports +1 -1"]);

    // A rewrite of the column would lose this member.
    server.nbctl("--id=@p get Logical_Switch_Port p3 -- add Port_Group a.group ports @p");
    ovn.commit(transaction).await.unwrap();
    assert_eq!(ovn.read().rows(&owner("a").key).unwrap().port_groups["a.group"], names(&["p1", "p2", "p3"]));
}

#[tokio::test]
async fn a_port_joins_its_group_once_it_exists_and_again_when_it_is_remade() {
    let (server, ovn) = setup().await;
    let rows = Rows { port_groups: [("g".to_owned(), names(&["late"]))].into(), ..Rows::default() };
    apply(&ovn, &[("a", &rows)]).await;
    assert_eq!(server.nbctl("get Port_Group g ports"), "[]");
    for edit in ["lsp-add s late", "lsp-del late -- lsp-add s late"] {
        server.nbctl(edit);
        catch_up(&server, &ovn).await;
        apply(&ovn, &[("a", &rows)]).await;
        let port = server.nbctl("get Logical_Switch_Port late _uuid");
        assert_eq!(server.nbctl("get Port_Group g ports"), format!("[{port}]"));
    }
}

#[tokio::test]
async fn a_new_next_hop_leaves_running_sessions_and_policies_in_place() {
    let (server, ovn) = setup().await;
    apply(&ovn, &[("a", &gateway("a", &[10]))]).await;
    let (session, reroute) = (server.select("BFD").remove(0), policy_at(&server, 29002));
    apply(&ovn, &[("a", &gateway("a", &[10, 11]))]).await;
    assert!(server.select("BFD").contains(&session));
    assert_eq!(server.nbctl(&format!("--bare --columns=bfd_sessions list {POLICY} {reroute}")).split(' ').count(), 2);
}

#[tokio::test]
async fn a_policy_links_only_the_sessions_of_its_own_next_hops() {
    let (server, ovn) = setup().await;
    let mut rows = gateway("a", &[10, 11]);
    rows.policies[0].action = Action::Reroute { next_hops: vec![hop(11)], bfd: true };
    rows.policies[1].action = Action::Reroute { next_hops: vec![hop(10)], bfd: false };
    apply(&ovn, &[("a", &rows)]).await;
    let linked = |priority| server.nbctl(&format!("--bare --columns=bfd_sessions find {POLICY} priority={priority}"));
    assert_eq!(linked(29002), server.nbctl("--bare --columns=_uuid find BFD dst_ip=10.0.0.11"));
    assert_eq!(linked(29001), "");
}

#[tokio::test]
async fn every_hand_edit_is_noticed_and_undone() {
    let (server, ovn) = setup().await;
    let rows = gateway("a", &[10]);
    apply(&ovn, &[("a", &rows)]).await;
    let wanted = contents(&server);
    for edit in [
        "add Address_Set a.set addresses nonsense",
        "clear Address_Set a.set addresses",
        "set Address_Set a.set name=other",
        "set Address_Set a.set external_ids:note=x",
        "destroy Address_Set a.set",
        "pg-set-ports a.group p1 p3",
        "acl-add a.group to-lport 1 ip4 drop",
        "remove Port_Group a.group external_ids postern.dev/uid",
        "pg-del a.group",
        "set BFD SESSION min_rx=1 min_tx=1",
        "clear BFD SESSION detect_mult",
        "set BFD SESSION dst_ip=nonsense",
        "set BFD SESSION logical_port=other",
        "set BFD SESSION options:a=b",
        "destroy BFD SESSION",
        "set POLICY priority=5",
        "set POLICY match=ip6",
        "set POLICY action=allow",
        "set POLICY nexthop=10.9.9.9",
        "add POLICY nexthops 10.9.9.9",
        "clear POLICY bfd_sessions",
        "set POLICY options:pkt_mark=1",
        "set POLICY chain=elsewhere",
        "set POLICY external_ids:postern.dev/policy=drop",
        "remove Logical_Router r policies REROUTE",
        "add Logical_Router r2 policies REROUTE",
        "add Logical_Router r2 policies REROUTE -- remove Logical_Router r policies REROUTE",
        "lr-del r -- lr-add r",
        "set Logical_Router r name=x -- set Logical_Router r2 name=r -- set Logical_Router x name=r2",
    ] {
        ovn.take_changes();
        let session = server.select("BFD")[0]["_uuid"][1].as_str().unwrap().to_owned();
        let command = edit.replace("POLICY", &format!("{POLICY} REROUTE")).replace("SESSION", &session);
        server.nbctl(&command.replace("REROUTE", &policy_at(&server, 29002)));
        assert_ne!(contents(&server), wanted, "{edit}");
        catch_up(&server, &ovn).await;
        let changes = ovn.take_changes();
        assert_eq!(&changes.owners | &changes.members.into_keys().collect(), [owner("a").key].into(), "{edit}");
        apply(&ovn, &[("a", &rows)]).await;
        assert_eq!(contents(&server), wanted, "{edit}");
    }
}

#[tokio::test]
async fn rows_of_an_earlier_incarnation_are_reused_or_removed() {
    let (server, ovn) = setup().await;
    let empty = contents(&server);
    let rows = gateway("a", &[10]);
    apply(&ovn, &[("a", &rows)]).await;

    let reborn = Owner { uid: "new".to_owned(), ..owner("a") };
    let mut transaction = Transaction::default();
    transaction.converge(&ovn.read(), &reborn, &rows).unwrap();
    assert!(transaction.describe().iter().all(|line| line.ends_with(": external_ids")));
    ovn.commit(transaction).await.unwrap();
    assert_eq!(ovn.read().owners(), [reborn.key]);

    apply(&ovn, &[("a", &Rows::default())]).await;
    assert_eq!(contents(&server), empty);
    assert_eq!((ovn.read().owners(), ovn.read().rows(&owner("a").key)), (vec![], None));
}

fn holder(server: &Server, host: u8) -> String {
    let session = server.nbctl(&format!("--bare --columns=_uuid find BFD dst_ip={}", hop(host)));
    server.nbctl(&format!("get BFD {session} external_ids:vpc-egress-gateway"))
}

#[tokio::test]
async fn a_session_follows_its_address_to_another_owner_in_any_order() {
    let (server, ovn) = setup().await;
    let (a, b) = (|hosts| gateway("a", hosts), |hosts| gateway("b", hosts));
    apply(&ovn, &[("a", &a(&[10])), ("b", &b(&[11]))]).await;
    server.transact(&json!([{"op": "update", "table": "BFD", "where": [], "row": {"status": "up"}}]));

    apply(&ovn, &[("a", &a(&[11])), ("b", &b(&[10]))]).await;
    assert_eq!([holder(&server, 10), holder(&server, 11)], [r#""shop/b""#, r#""shop/a""#]);
    assert!(!ovn.read().is_session_up("lrp", hop(10)), "the new peer has yet to answer");

    apply(&ovn, &[("a", &a(&[10, 11]))]).await;
    assert_eq!(holder(&server, 10), r#""shop/a""#);
    apply(&ovn, &[("a", &Rows::default()), ("b", &b(&[10]))]).await;
    assert_eq!(holder(&server, 10), r#""shop/b""#);

    let contested = try_plan(&ovn, &[("b", &b(&[10])), ("a", &a(&[10]))]).unwrap_err();
    assert_eq!(contested.to_string(), r#"OVN's BFD row "10.0.0.10 on lrp" is in use by the gateway shop/b"#);
}

#[tokio::test]
async fn rows_of_others_are_obstacles_and_are_never_written() {
    let (server, ovn) = setup().await;
    let theirs = "external_ids:vendor=kube-ovn external_ids:vpc-egress-gateway=shop/a";
    server.nbctl(&format!(
        "create Address_Set name=b.set {theirs} -- create Port_Group name=c.group external_ids:vendor=postern \
         -- create BFD logical_port=lrp dst_ip=10.0.0.99 {theirs} \
         -- --id=@p create {POLICY} priority=29100 match=ip4 action=reroute nexthops=10.0.0.99 {theirs} \
         -- add Logical_Router r policies @p"
    ));
    catch_up(&server, &ovn).await;
    let before = versions(&server);
    for (name, host, table, key) in
        [("b", 10, "Address_Set", "b.set"), ("c", 10, "Port_Group", "c.group"), ("a", 99, "BFD", "10.0.0.99 on lrp")]
    {
        let obstacle = try_plan(&ovn, &[(name, &gateway(name, &[host]))]).unwrap_err();
        assert_eq!(obstacle, Obstacle::Foreign { table, key: key.to_owned() });
    }

    apply(&ovn, &[("a", &gateway("a", &[10]))]).await;
    let foreign = ovn.read().foreign_policies("r");
    assert_eq!(foreign.len(), 1);
    assert_eq!((foreign[0].priority, &foreign[0].next_hops[..]), (29100, &["10.0.0.99".to_owned()][..]));
    assert_eq!(ovn.read().foreign_policies("r2"), []);
    apply(&ovn, &[("a", &Rows::default())]).await;
    assert_eq!(versions(&server), before);
}

#[tokio::test]
async fn an_obstacle_adds_nothing_and_holds_up_nobody_else() {
    let (server, ovn) = setup().await;
    server.nbctl("--add-duplicate lr-add r2");
    catch_up(&server, &ovn).await;
    let mut transaction = plan(&ovn, &[("z", &gateway("z", &[20]))]);
    let before = transaction.describe().to_vec();
    let mut refuse = |reason: &str, spoil: fn(&mut Rows)| {
        let mut rows = gateway("a", &[10]);
        spoil(&mut rows);
        let obstacle = transaction.converge(&ovn.read(), &owner("a"), &rows).unwrap_err().to_string();
        assert!(obstacle.contains(reason), "{obstacle}");
        assert_eq!(transaction.describe(), before);
    };
    refuse(r#"no logical router "gone""#, |rows| rows.router = "gone".to_owned());
    refuse(r#"several logical routers named "r2""#, |rows| rows.router = "r2".to_owned());
    refuse("is above 32767", |rows| rows.policies[1].priority = 32768);
    refuse(r#"two policies are named "drop""#, |rows| rows.policies[0].name = "drop".to_owned());
    refuse("needs an interval", |rows| rows.bfd[0].min_tx = 0);
    refuse("is listed twice", |rows| rows.bfd.push(rows.bfd[0].clone()));
    refuse("in use by the gateway shop/z", |rows| rows.port_groups = gateway("z", &[]).port_groups);
    let repeated = transaction.converge(&ovn.read(), &owner("z"), &Rows::default()).unwrap_err();
    assert!(repeated.to_string().ends_with("shop/z is in this transaction twice"));

    transaction.converge(&ovn.read(), &owner("b"), &gateway("b", &[10])).unwrap();
    ovn.commit(transaction).await.unwrap();
    assert_eq!(ovn.read().owners(), [owner("b").key, owner("z").key]);
    let taken = try_plan(&ovn, &[("a", &gateway("b", &[]))]).unwrap_err();
    assert_eq!(taken, Obstacle::Taken { table: "Address_Set", key: "b.set".to_owned(), owner: owner("b").key });
}
