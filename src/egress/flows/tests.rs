use std::{net::IpAddr, sync::Arc};

use agent::flows::{Batch, Counts, Flow, Header, Observation, State};
use serde_json::json;

use super::{Line, Owners, Reader, SECOND, Store};
use crate::{
    api::{Cluster, Key, flow_query::Spec},
    ovn::{Northbound, Port},
};

const ADMIN: Reader = Reader { namespace: "shop", namespace_created: 0, sees_all: true };

/// The gateway `shop/exit` with replicas 0 and 1. Times are in seconds, and a connection from port N is of pod `nsN/pod`.
struct World {
    store: Store,
    gateway: Arc<Key>,
    batches: u64,
}

fn seen(port: u16, began: u64, state: State, bytes: u64) -> Observation {
    let source = ([10, 16, port.to_be_bytes()[0], port.to_be_bytes()[1]], port).into();
    let flow = Flow {
        protocol: 6,
        source,
        egress: ([198, 51, 100, 10], port).into(),
        destination: ([203, 0, 113, 7], 443).into(),
    };
    let outbound = Counts { packets: bytes.min(1), bytes };
    Observation { flow, began: began * SECOND, is_copy: false, state, outbound, inbound: Counts::default() }
}

fn copy(port: u16, began: u64, state: State, bytes: u64) -> Observation {
    Observation { is_copy: true, ..seen(port, began, state, bytes) }
}

impl World {
    fn new(capacity: usize) -> Self {
        let (mut store, gateway) = (Store::new(capacity), Arc::new(Key::new("shop", "exit")));
        (0..2).for_each(|replica| store.add_replica(&gateway, replica, 0));
        Self { store, gateway, batches: 0 }
    }

    fn send(&mut self, replica: u64, batch: &Batch) {
        let pod_at = |address: IpAddr, _| {
            let IpAddr::V4(address) = address else { return None };
            Some(Arc::new(Key::new(format!("ns{}", address.to_bits() & 0xffff), "pod")))
        };
        let header = Header { run: replica, number: Some(self.batches), ..Header::default() };
        self.batches += 1;
        self.store.take((&self.gateway, replica), (header, Some(batch)), &pod_at, batch.at);
    }

    fn tell(&mut self, replica: u64, at: u64, observations: &[Observation]) {
        self.send(
            replica,
            &Batch { at: at * SECOND, has_all_events: true, observations: observations.into(), ..Batch::default() },
        );
    }

    fn list(&mut self, replica: u64, at: u64, may_repeat: bool, observations: &[Observation]) {
        let at = at * SECOND;
        self.send(
            replica,
            &Batch {
                at,
                may_repeat,
                has_all_events: true,
                complete_as_of: Some(at),
                observations: observations.into(),
            },
        );
    }

    /// Each record's port, start, bytes and whether it is incomplete.
    fn written(&mut self) -> Vec<(u16, u64, u64, bool)> {
        let records = self.store.take_unwritten();
        records.map(|it| (it.flow.egress.port(), it.start / SECOND, it.outbound.bytes, it.is_incomplete)).collect()
    }

    fn ask(&self, spec: &Spec, reader: &Reader) -> Vec<Line> {
        self.store.answer(spec, reader, "").records.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[test]
fn a_connection_that_moves_has_one_record_with_both_replicas_bytes_in_whatever_order_they_are_read() {
    let old = [(0, 10, seen(1, 10, State::Open, 100)), (0, 20, seen(1, 10, State::HandedOver, 300))];
    let new = [(1, 20, copy(1, 11, State::Open, 0)), (1, 21, copy(1, 11, State::Ended, 50))];
    for order in ["oonn", "onon", "onno", "noon", "nono", "nnoo"] {
        let (mut world, mut old, mut new) = (World::new(100), old.into_iter(), new.into_iter());
        for (replica, at, observation) in order.chars().filter_map(|it| if it == 'o' { old.next() } else { new.next() })
        {
            world.tell(replica, at, &[observation]);
        }
        assert_eq!(world.written(), [(1, 10, 350, false)], "{order}");
        let totals = world.store.of(&world.gateway).by_namespace["ns1"];
        assert_eq!((totals.connections, totals.bytes), (1, [350, 0]), "{order}");
    }
}

#[test]
fn what_a_dead_replica_carried_is_recorded_as_incomplete_once_its_pod_is_gone() {
    let mut world = World::new(100);
    world.tell(0, 10, &[seen(1, 10, State::Open, 100), seen(2, 10, State::Open, 100)]);
    world.list(1, 40, false, &[copy(1, 11, State::Ended, 50)]);
    assert_eq!(world.written(), []);
    world.store.remove_replica(&world.gateway, 0, 41 * SECOND);
    let mut written = world.written();
    written.sort_unstable();
    assert_eq!(written, [(1, 10, 150, true), (2, 10, 100, true)]);
}

#[test]
fn neither_a_restarted_agent_nor_a_stale_copy_makes_a_second_record() {
    let mut world = World::new(100);
    world.tell(0, 10, &[seen(1, 9, State::Ended, 100), seen(2, 8, State::Open, 10)]);
    world.list(
        0,
        20,
        true,
        &[seen(3, 11, State::Ended, 300), seen(1, 9, State::Ended, 100), seen(2, 8, State::Ended, 200)],
    );
    world.list(1, 21, false, &[copy(1, 9, State::Open, 0)]);
    world.tell(1, 22, &[copy(1, 9, State::Ended, 0)]);
    (0..2).for_each(|replica| world.list(replica, 100, false, &[]));
    assert_eq!(world.written(), [(1, 9, 100, false), (3, 11, 300, false), (2, 8, 200, false)]);
}

#[test]
fn a_connection_whose_last_packet_reaches_the_next_holder_ends_though_that_kernel_keeps_it() {
    let mut world = World::new(100);
    world.tell(0, 10, &[seen(1, 9, State::HandedOverClosing, 100)]);
    for at in [11, 41, 71] {
        world.list(0, at, false, &[]);
        world.list(1, at, false, &[copy(1, 9, State::Open, 52)]);
    }
    assert_eq!(world.written(), [(1, 9, 152, false)]);
    world.tell(1, 500_000, &[copy(1, 9, State::Ended, 52)]);
    assert_eq!(world.written(), []);
}

#[test]
fn a_connection_that_closes_at_the_last_holder_ends_though_the_next_one_keeps_its_copy() {
    let mut world = World::new(100);
    world.tell(0, 9, &[seen(1, 9, State::Open, 60)]);
    world.list(1, 10, false, &[copy(1, 9, State::Open, 0)]);
    world.tell(0, 10, &[seen(1, 9, State::Ended, 100)]);
    for at in [11, 41] {
        world.list(0, at, false, &[]);
        world.list(1, at, false, &[copy(1, 9, State::Open, 0)]);
    }
    assert_eq!(world.written(), [(1, 9, 100, false)]);
    world.tell(1, 500_000, &[copy(1, 9, State::Ended, 0)]);
    assert_eq!(world.written(), []);
}

#[test]
fn a_late_packet_through_the_next_holders_copy_makes_no_second_record() {
    for state in [State::Open, State::Ended] {
        let mut world = World::new(100);
        world.tell(0, 10, &[seen(1, 9, State::Ended, 100)]);
        world.list(1, 11, false, &[copy(1, 9, state, 52)]);
        (0..2).for_each(|replica| world.list(replica, 100, false, &[]));
        assert_eq!(world.written(), [(1, 9, 100, false)]);
    }
}

#[test]
fn a_holder_that_cannot_be_read_for_an_hour_or_misses_events_loses_no_record_and_doubles_none() {
    let mut world = World::new(100);
    world.tell(0, 10, &[seen(1, 9, State::Open, 100)]);
    world.list(1, 3600, false, &[]);
    // A listing finds a young connection, and the events of an older one are lost.
    world.send(0, &Batch { at: 3610 * SECOND, observations: vec![seen(3, 3609, State::Open, 1)], ..Batch::default() });
    world.list(0, 3611, true, &[seen(1, 9, State::Ended, 200), seen(2, 3608, State::Ended, 5)]);
    assert_eq!(world.written(), [(1, 9, 200, false), (2, 3608, 5, false)]);
}

#[test]
fn a_new_leader_writes_only_what_the_last_did_not_acknowledge() {
    let mut world = World::new(100);
    (1..=3).for_each(|port| world.tell(0, 10, &[seen(port, 9, State::Ended, 1)]));
    world.store.take((&world.gateway, 0), (Header { acknowledged: 2, ..Header::default() }, None), &|_, _| None, 0);
    assert_eq!(world.written(), [(3, 9, 1, false)]);
}

#[test]
fn a_busy_gateway_grows_neither_memory_nor_labels_and_pushes_out_only_its_own_records() {
    let mut world = World::new(3000);
    world.tell(0, 10, &[seen(1, 9, State::Ended, 1)]);
    world.gateway = Arc::new(Key::new("shop", "busy"));
    for state in [State::Ended, State::Open, State::HandedOver] {
        let first = 10_000 * state as u16;
        world.tell(0, 20, &(first..first + 10_000).map(|port| seen(port, 19, state, 1)).collect::<Vec<_>>());
    }
    let busy = world.store.of(&world.gateway);
    assert_eq!((busy.records.len(), busy.connections.len(), busy.by_namespace.len()), (2999, 6000, 101));
    let of = |name: &str| Spec { gateway: Some(name.into()), since: Some(0), ..Spec::default() };
    assert_eq!(world.ask(&of("exit"), &ADMIN).len(), 1);
    let first = world.store.answer(&of("busy"), &ADMIN, "a");
    let second = world.store.answer(&Spec { cursors: [("a".into(), first.next)].into(), ..of("busy") }, &ADMIN, "a");
    assert_eq!([&first, &second].map(|it| (it.records.lines().count(), it.more)), [(2500, true), (499, false)]);
    assert_eq!(
        first.warnings,
        ["shop/busy: records that ended before 1970-01-01T00:00:20Z may be missing, as only recent ones are kept"]
    );
}

#[test]
fn a_tenant_sees_its_own_pods_since_its_namespace_was_made_and_no_other_namespaces_gateway() {
    let mut world = World::new(100);
    world.tell(0, 10, &[seen(1, 4, State::Ended, 1), seen(2, 9, State::Ended, 2)]);
    world.tell(0, 10, &[seen(1, 9, State::Open, 3)]);
    let tenant = Reader { namespace: "ns1", namespace_created: 5 * SECOND, sees_all: false };
    let all = Spec { open: true, ..Spec::default() };
    let own: Vec<_> = world.ask(&all, &tenant).into_iter().map(|it| (it.outbound.bytes, it.gateway, it.end)).collect();
    assert_eq!(own, [(3, None, None)]);
    assert_eq!(world.ask(&Spec { source_namespace: Some("ns2".into()), ..all.clone() }, &tenant), []);

    let of_gateway = Spec { gateway: Some("exit".into()), ..all.clone() };
    assert_eq!(world.ask(&of_gateway, &ADMIN).len(), 3);
    assert_eq!(world.ask(&of_gateway, &Reader { sees_all: false, ..ADMIN }), []);
    let refused = world.store.answer(&Spec { all_namespaces: true, ..all }, &tenant, "");
    assert_eq!((refused.records.as_str(), refused.error.contains("every namespace")), ("", true));
}

#[test]
fn an_address_names_the_pod_that_had_it_then_in_that_vpc_or_none() {
    let (mut cluster, mut owners, address) = (Cluster::default(), Owners::default(), IpAddr::from([10, 16, 0, 5]));
    let mut make = |owners: &mut Owners, (name, switch): (&str, &str), created: u64, seen: u64| {
        let metadata =
            json!({"namespace": "shop", "name": name, "creationTimestamp": format!("1970-01-01T00:00:{created:02}Z")});
        cluster.insert_manifest(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})).unwrap();
        let port = Port { addresses: vec![address], switch: switch.into(), pod: Some(format!("shop/{name}")) };
        owners.assign(&port, &cluster, seen * SECOND);
    };
    make(&mut owners, ("first", "a"), 10, 20);
    make(&mut owners, ("twin", "b"), 12, 20);
    owners.release(address, "a", 30 * SECOND);
    make(&mut owners, ("second", "a"), 40, 41);
    let names = [9, 15, 31, 35, 40].map(|time| owners.pod((address, time * SECOND), |it| it == "a", &cluster));
    let names = names.each_ref().map(|pod| pod.as_ref().map(|pod| pod.name.as_str()));
    assert_eq!(names, [None, Some("first"), Some("first"), None, Some("second")]);

    // The pod is gone, and OVN has yet to say so.
    assert_eq!(owners.pod((address, 45 * SECOND), |it| it == "a", &Cluster::default()), None);
    // A database that has lost the port, as it is read at 50.
    owners.follow(&Northbound::default(), &cluster, 50 * SECOND);
    assert_eq!(owners.pod((address, 60 * SECOND), |it| it == "a", &cluster), None);
}
