//! Servers that are absent, silent, old or rolled back.

use std::time::Duration;

use ovsdb::Limits;
use postern::ovn::{Error, Link, Ovn, OvnView};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    fixture::{
        apply, config, contents, down_with, gateway, impatient, owner, plan, populate, session, setup, until, up_after,
        writer,
    },
    server::{Server, schema},
};

#[tokio::test]
async fn the_cache_outlives_an_outage_and_the_lock_does_not() {
    let (mut server, ovn) = setup().await;
    let rows = gateway("a", &[10]);
    server.stop();
    down_with(&ovn, &format!("{}: Connection refused", server.endpoint())).await;
    assert!(ovn.read().has_router("r") && !ovn.is_locked());
    assert!(matches!(ovn.commit(plan(&ovn, &[("a", &rows)])).await, Err(Error::Down(_))));
    assert!(matches!(ovn.lock().await, Err(Error::Down(reason)) if reason.contains("refused")));

    server.restart();
    up_after(&ovn, 1).await;
    assert_eq!(ovn.commit(plan(&ovn, &[("a", &rows)])).await, Err(Error::NotLockOwner));
    ovn.lock().await.unwrap();
    apply(&ovn, &[("a", &rows)]).await;
    assert_eq!(ovn.stats().reconnects, 1);
}

#[tokio::test]
async fn an_endpoint_that_is_down_or_silent_is_passed_over() {
    let (mut stopped, frozen, live) = (Server::start(), Server::start(), Server::start());
    stopped.stop();
    frozen.freeze();
    populate(&live);
    let ovn = impatient(&[stopped.unix_endpoint(), frozen.endpoint(), live.endpoint()].join(","));
    up_after(&ovn, 0).await;
    assert!(ovn.read().has_router("r"));
}

#[tokio::test]
async fn an_endpoint_that_takes_no_writes_is_passed_over() {
    let (standby, active) = (Server::start(), Server::start());
    populate(&active);
    standby.control("ovsdb-server/set-active-ovsdb-server", &[&active.endpoint()]);
    standby.control("ovsdb-server/connect-active-ovsdb-server", &[]);
    let ovn = writer(&[standby.endpoint(), active.endpoint()].join(",")).await;
    until(&ovn, "the standby has the router", || ovn.read().has_router("r")).await;
    let (rows, first) = (gateway("a", &[10]), session(&ovn));
    assert!(matches!(ovn.commit(plan(&ovn, &[("a", &rows)])).await, Err(Error::ReadOnly(_))));

    up_after(&ovn, first).await;
    ovn.lock().await.unwrap();
    apply(&ovn, &[("a", &rows)]).await;
    assert_eq!(active.select("BFD").len(), 1);
}

#[tokio::test]
async fn a_dead_link_is_found_while_idle() {
    let server = Server::start();
    let ovn = impatient(&server.endpoint());
    up_after(&ovn, 0).await;
    server.freeze();
    down_with(&ovn, "does not answer").await;
    server.thaw();
    up_after(&ovn, 1).await;
}

#[tokio::test]
async fn a_transaction_on_a_dead_link_has_an_unknown_outcome_and_is_not_replayed() {
    let (server, _) = setup().await;
    let ovn = impatient(&server.endpoint());
    up_after(&ovn, 0).await;
    ovn.lock().await.unwrap();
    let (rows, first) = (gateway("a", &[10]), session(&ovn));
    server.freeze();
    assert_eq!(ovn.commit(plan(&ovn, &[("a", &rows)])).await, Err(Error::Interrupted));
    assert!(matches!(ovn.link(), Link::Down { .. }));

    server.thaw();
    up_after(&ovn, first).await;
    ovn.lock().await.unwrap();
    apply(&ovn, &[("a", &rows)]).await;
    assert_eq!(server.select("Logical_Router_Policy").len(), 2);
}

#[tokio::test]
async fn a_database_restored_from_a_backup_replaces_the_cache() {
    let (mut server, ovn) = setup().await;
    let (old, new) = (gateway("a", &[10]), gateway("b", &[11]));
    apply(&ovn, &[("a", &old)]).await;
    let backup = server.backup();
    server.nbctl("lsp-add s later");
    apply(&ovn, &[("a", &postern::ovn::Rows::default()), ("b", &new)]).await;
    let wanted = contents(&server);
    ovn.take_changes();

    server.restore(&backup);
    up_after(&ovn, 1).await;
    assert!(ovn.take_changes().everything);
    assert_eq!((ovn.read().owners(), ovn.read().port("later")), (vec![owner("a").key], None));
    server.nbctl("lsp-add s later");
    ovn.lock().await.unwrap();
    apply(&ovn, &[("a", &postern::ovn::Rows::default()), ("b", &new)]).await;
    assert_eq!(contents(&server), wanted);
}

fn schema_without(columns: &[&str]) -> Value {
    let mut schema = schema();
    schema["version"] = json!("7.0.4");
    schema.as_object_mut().unwrap().remove("cksum");
    for column in columns {
        schema["tables"]["Logical_Router_Policy"]["columns"].as_object_mut().unwrap().remove(*column);
    }
    schema
}

#[tokio::test]
async fn an_ovn_that_is_too_old_is_refused_by_name_until_it_is_upgraded() {
    let mut server = Server::with_schema(&schema_without(&["bfd_sessions", "chain", "jump_chain"]));
    let ovn = Ovn::connect(config(&server.endpoint()));
    let reason =
        "OVN is too old: its northbound schema 7.0.4 has no Logical_Router_Policy.bfd_sessions; upgrade to OVN";
    down_with(&ovn, reason).await;
    server.restore(&Server::start().backup());
    up_after(&ovn, 0).await;
}

#[tokio::test]
async fn an_ovn_without_policy_chains_is_new_enough() {
    let server = Server::with_schema(&schema_without(&["chain", "jump_chain"]));
    server.transact(&json!([{"op": "insert", "table": "Logical_Router", "row": {"name": "r"}}]));
    let ovn = writer(&server.endpoint()).await;
    apply(&ovn, &[("a", &gateway("a", &[10]))]).await;
    apply(&ovn, &[("a", &gateway("a", &[11]))]).await;
}

#[tokio::test]
async fn another_database_is_refused_by_name() {
    let mut schema = schema_without(&[]);
    schema["name"] = json!("OVN_Southbound");
    let server = Server::with_schema(&schema);
    down_with(&Ovn::connect(config(&server.endpoint())), "has no database OVN_Northbound; check the port").await;
}

#[tokio::test]
async fn a_message_over_the_limit_ends_the_connection() {
    let server = Server::start();
    let ovn = Ovn::connect_with(config(&server.endpoint()), Limits { message_bytes: 1000, ..Limits::default() });
    down_with(&ovn, "a message of more than 1000 bytes").await;
}

/// A client, and the other end of its first connection.
async fn impostor(limits: Limits) -> (Ovn, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ovn = Ovn::connect_with(config(&format!("tcp:{}", listener.local_addr().unwrap())), limits);
    (ovn, listener.accept().await.unwrap().0)
}

#[tokio::test]
async fn the_servers_echo_is_answered_and_a_dropped_client_hangs_up() {
    let (ovn, mut peer) = impostor(Limits { probe: Duration::from_hours(1), ..Limits::default() }).await;
    peer.write_all(br#"{"id":"echo","method":"echo","params":["ping"]}"#).await.unwrap();
    let mut heard = Vec::new();
    while !String::from_utf8_lossy(&heard).contains(r#""result":["ping"]"#) {
        assert_ne!(peer.read_buf(&mut heard).await.unwrap(), 0, "the client gave up without answering");
    }
    drop(ovn);
    tokio::time::timeout(Duration::from_secs(30), peer.read_to_end(&mut heard)).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_request_that_is_never_answered_ends_the_connection() {
    let limits = Limits { probe: Duration::from_hours(1), reply: Duration::from_millis(200), ..Limits::default() };
    let (ovn, _peer) = impostor(limits).await;
    down_with(&ovn, "does not answer").await;
}

#[tokio::test]
async fn a_server_of_another_protocol_is_reported() {
    let (ovn, mut peer) = impostor(Limits::default()).await;
    peer.write_all(b"HTTP/1.1 400 Bad Request\r\n").await.unwrap();
    down_with(&ovn, "does not speak OVSDB").await;
}
