//! What a server sends once a session is open, through the real client into both of OVN's caches.

use std::{path::PathBuf, sync::LazyLock};

use ovsdb::{Change, Client, Config, Limits, Link, Replica, Schema, Selection, Uuid};
use postern::ovn::{NetworkCache, Northbound, OvnView, Owner, Rows, Transaction};
use tempfile::TempDir;
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::UnixListener,
};

use crate::RUNTIME;

/// The answers to the client's three opening calls.
const OPENING: &str = r#"
    {"id":1,"result":{"Database":{"00000000-0000-0000-0000-000000000001":{"initial":{"model":"standalone"}}}}}
    {"id":2,"result":{"tables":{}}}
    {"id":3,"result":[false,"00000000-0000-0000-0000-000000000000",{}]}"#;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

/// A cache that takes any schema.
#[derive(Default)]
struct Trusting<R>(R);

impl<R: Replica> Replica for Trusting<R> {
    const DATABASE: &'static str = R::DATABASE;

    fn prepare(_: &Schema) -> Result<(Self, Selection), String> {
        Ok(Default::default())
    }

    fn apply(&mut self, table: &str, uuid: Uuid, change: Change) {
        self.0.apply(table, uuid, change);
    }
}

/// Accepts messages that leave some gateway or Network with rows.
pub fn run(bytes: &[u8]) -> bool {
    let (gateways, networks) =
        RUNTIME.block_on(async { (follow::<Northbound>(bytes).await, follow::<NetworkCache>(bytes).await) });
    let (northbound, networks) = (&gateways.read().0, &networks.read().0);
    for (name, _) in northbound.ports() {
        assert!(northbound.port(name).is_some(), "the indexes disagree about {name}");
    }
    for key in northbound.owners() {
        let owner = Owner { key, uid: String::new() };
        let rows = northbound.rows(&owner.key).unwrap();
        northbound.foreign_policies(&rows.router);
        let _ = Transaction::default().converge(northbound, &owner, &rows);
        let mut removal = Transaction::default();
        removal.converge(northbound, &owner, &Rows::default()).unwrap();
        assert!(!removal.is_empty(), "the rows of {} cannot be removed", owner.key);
    }
    !northbound.owners().is_empty() || !networks.owners().is_empty()
}

/// Returns once the client has hung up.
async fn follow<R: Replica>(bytes: &[u8]) -> Client<Trusting<R>> {
    let path: PathBuf = FOLDER.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    let endpoints = format!("unix:{}", path.display()).parse().unwrap();
    let client = Client::connect(Config { endpoints, tls: None }.fixed(), Limits::default());
    let (mut reader, mut writer) = listener.accept().await.unwrap().0.into_split();
    std::fs::remove_file(path).unwrap();
    let say = async {
        writer.write_all(&[OPENING.as_bytes(), bytes].concat()).await?;
        writer.shutdown().await
    };
    // The client may hang up at any point.
    let _ = tokio::join!(say, async { copy(&mut reader, &mut sink()).await });
    assert!(matches!(client.link(), Link::Down { .. }), "the client's task ended without a word");
    client
}
