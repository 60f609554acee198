//! ACLs and `QoS` rules, which hang from rows that others write too.

use postern::ovn::{Acl, Direction, Mark, OvnView, Rows, Verdict};

use crate::{
    fixture::{apply, catch_up, gateway, names, owner, setup},
    server::Server,
};

fn with_rules(switches: &[&str]) -> Rows {
    let acl = Acl {
        name: "refused".to_owned(),
        port_group: "a.group".to_owned(),
        direction: Direction::ToLport,
        priority: 100,
        expression: "outport == @a.group".to_owned(),
        verdict: Verdict::Drop,
        label: 0,
    };
    let mark = Mark { name: "replies".to_owned(), switches: names(switches), expression: "ip4".to_owned(), value: 32 };
    Rows { acls: vec![acl], marks: vec![mark], ..gateway("a", &[10]) }
}

fn rules_on(server: &Server, switch: &str) -> usize {
    server.nbctl(&format!("qos-list {switch}")).lines().count()
}

#[tokio::test]
async fn rules_are_written_and_put_right_after_an_edit() {
    let (server, ovn) = setup().await;
    let rows = with_rules(&["s"]);
    apply(&ovn, &[("a", &rows)]).await;
    assert_eq!(ovn.read().rows(&owner("a").key), Some(rows.clone().normalized()));

    let acl = server.nbctl("--bare --columns=_uuid list ACL");
    server.nbctl(&format!("set ACL {acl} action=allow tier=2 -- qos-del s"));
    catch_up(&server, &ovn).await;
    apply(&ovn, &[("a", &rows)]).await;
    let acl = &server.select("ACL")[0];
    assert_eq!((acl["action"].as_str(), acl["tier"].as_u64()), (Some("drop"), Some(1)));
    assert_eq!(rules_on(&server, "s"), 1);
}

#[tokio::test]
async fn a_mark_follows_its_switches_and_leaves_foreign_rules() {
    let (server, ovn) = setup().await;
    server.nbctl("ls-add t -- qos-add s to-lport 10 ip6 dscp=10");
    catch_up(&server, &ovn).await;
    for (rows, expected) in [
        (with_rules(&["s", "t", "absent"]), [2, 1]),
        (with_rules(&["t"]), [1, 1]),
        (with_rules(&["s"]), [2, 0]),
        (Rows::default(), [1, 0]),
    ] {
        apply(&ovn, &[("a", &rows)]).await;
        assert_eq!(["s", "t"].map(|switch| rules_on(&server, switch)), expected);
    }
    assert_eq!((server.select("ACL").len(), server.select("QoS").len()), (0, 1));
}
