//! Flow records against what the outside host saw.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use lab::{CONTROLLERS, Json, Kind, OUTSIDE_V4, Pod, RELEASE_NAMESPACE, Run, Undo, eventually};
use nix::sys::signal::{Signal, kill};
use postern::egress::flows::Line;
use serde_json::{Value, json};
use socket2::SockRef;

use super::lines;
use crate::{
    cli::postern,
    failover::{cluster::LAB, gateway::patient_bfd, net::Net, scene::Scene, wait::until},
    tenants::Tenant,
    turn,
};

const EGRESS: &str = "198.51.100.60";
const PODS: usize = 20;
const ROUNDS: usize = 4;
const CONNECTIONS: usize = 10_000;
/// Of a packet without data, such as a FIN.
const HEADER_BYTES: u64 = 52;

/// Counts the bytes of each pair of ports, IP headers included. Closed sockets send last words, which count too.
const METER: &str = "table ip witness {
    set received { type inet_service . inet_service; flags dynamic; size 65535; counter; }
    set sent { type inet_service . inet_service; flags dynamic; size 65535; counter; }
    chain input { type filter hook input priority 0; ip saddr 198.51.100.60 update @received { tcp sport . tcp dport }; }
    chain output { type filter hook output priority 0; ip daddr 198.51.100.60 update @sent { tcp dport . tcp sport }; }
}";

/// A figure for each egress port and server's port.
type Ports = BTreeMap<(u16, u16), u64>;

fn metered(set: &str) -> Ports {
    let listed =
        Net::of("outside").enter(|| LAB.command("nft").args(["-j", "list", "set", "ip", "witness", set]).run());
    let listed: Value = serde_json::from_str(&listed.unwrap()).unwrap();
    let elements = listed["nftables"][1]["set"]["elem"].items().iter().map(|it| &it["elem"]);
    let port = |it: &Value, at: usize| u16::try_from(it["val"]["concat"][at].as_u64().unwrap()).unwrap();
    elements.map(|it| ((port(it, 0), port(it, 1)), it["counter"]["bytes"].as_u64().unwrap())).collect()
}

/// A pod with a server of its own, so that the outside knows who connected without any word of Postern's.
struct Caller {
    pod: Pod,
    listener: TcpListener,
}

impl Caller {
    fn new(pod: Pod) -> Self {
        let listener = Net::of("outside").enter(|| TcpListener::bind((OUTSIDE_V4, 0))).unwrap();
        let accepting = listener.try_clone().unwrap();
        thread::spawn(move || {
            for mut stream in accepting.incoming().map_while(Result::ok) {
                thread::spawn(move || {
                    let (peer, asked) = (stream.peer_addr()?.port(), io::copy(&mut stream, &mut io::sink())?);
                    stream.write_all(&[&peer.to_be_bytes()[..], &vec![0; usize::try_from(asked / 2).unwrap()]].concat())
                });
            }
        });
        Self { pod, listener }
    }

    fn server(&self) -> SocketAddr {
        self.listener.local_addr().unwrap()
    }

    /// Returns the port that the server saw.
    fn call(&self, bytes: usize) -> io::Result<u16> {
        let (mut stream, mut answer) = (TcpStream::connect_timeout(&self.server(), lab::PATIENCE)?, Vec::new());
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        stream.write_all(&vec![0; bytes])?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_to_end(&mut answer)?;
        answer.first_chunk().map(|port| u16::from_be_bytes(*port)).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        SockRef::from(&self.listener).shutdown(Shutdown::Both).ok();
    }
}

/// A quarter of the connections, with `event` after the first few. Returns the ports of each, and its answer's size.
fn round(callers: &[Caller], event: impl FnOnce()) -> Vec<((u16, u16), u64)> {
    let made = AtomicUsize::new(0);
    thread::scope(|threads| {
        let call = |caller: &Caller, number: usize| {
            // So that the round outlasts its event.
            thread::sleep(Duration::from_millis(15));
            // A fault may break one that is younger than 100 ms.
            let port = caller.call(number * 11).or_else(|_| caller.call(number * 11)).unwrap();
            made.fetch_add(1, Ordering::Relaxed);
            ((port, caller.server().port()), 2 + number as u64 * 11 / 2)
        };
        let calls = callers.iter().map(|caller| {
            let net = caller.pod.net().unwrap();
            let all =
                move || Ok((0..CONNECTIONS / PODS / ROUNDS).map(|number| call(caller, number)).collect::<Vec<_>>());
            threads.spawn(move || net.enter(all).unwrap())
        });
        let calls: Vec<_> = calls.collect();
        until("connections are being made", || made.load(Ordering::Relaxed) > 100);
        event();
        calls.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn ports_of(record: &Line) -> (u16, u16) {
    (record.egress.as_ref().unwrap().port, record.destination.port)
}

fn by_ports(records: &[Line], bytes: impl Fn(&Line) -> u64) -> Ports {
    let mut sums = BTreeMap::new();
    for record in records.iter().filter(|record| bytes(record) > 0) {
        *sums.entry(ports_of(record)).or_default() += bytes(record);
    }
    sums
}

/// How many of the connections' counts are exact. The others may lack only a few packets without data, which came after the
/// close, or what `is_unanswered` accepts: bytes that the outside sent again in vain, and that never passed the gateway.
fn exact(
    made: &Ports,
    is_unanswered: impl Fn(&(u16, u16), u64) -> bool,
    (records, bytes): (&[Line], fn(&Line) -> u64),
    seen: &Ports,
) -> Result<usize> {
    let recorded = by_ports(records, bytes);
    let lacking =
        |ports: &(u16, u16)| seen.get(ports).copied().unwrap_or_default().checked_sub(recorded.get(ports).copied()?);
    let is_wrong =
        |ports: &&(u16, u16)| lacking(ports).is_none_or(|bytes| bytes > 3 * 64 && !is_unanswered(ports, bytes));
    let describe = |ports: &(u16, u16)| {
        let own: Vec<_> = records.iter().filter(|it| ports_of(it) == *ports).collect();
        format!(
            "{ports:?}, used {} times: {:?} bytes of {:?}, in {own:?}",
            made[ports],
            recorded.get(ports),
            seen.get(ports)
        )
    };
    let wrong: Vec<_> = made.keys().filter(is_wrong).take(5).map(describe).collect();
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(CONNECTIONS - made.keys().filter(|it| lacking(it) != Some(0)).count())
}

/// What the controller's pods have written to their standard output.
fn logged(gateway: &str) -> Vec<Line> {
    let pods = LAB.api().list(Kind::POD, RELEASE_NAMESPACE, CONTROLLERS).unwrap();
    let log = |pod: &Value| LAB.kubectl(&["logs", "--namespace", RELEASE_NAMESPACE, pod.name()]).unwrap();
    let logs: String = pods.iter().map(log).collect();
    let records = logs.lines().filter_map(|line| serde_json::from_str::<Line>(line).ok());
    records.filter(|record| record.gateway.as_deref() == Some(gateway)).collect()
}

#[test]
fn each_of_ten_thousand_connections_is_found_once_with_its_pod_and_bytes_across_reuse_and_takeovers() {
    let _turn = turn::quiet();
    let (scene, outside) = (Scene::new(48), Net::of("outside"));
    let sources = [scene.select("client")];
    let gateway =
        scene.gateway("main", json!({"replicas": 2, "egressIPs": [EGRESS], "bfd": patient_bfd(), "sources": sources}));
    gateway.until("it holds its sources", |status| !status.conditions.is_empty());
    let pod = |name: &str| scene.scope.pod(name).label("app", "client");
    (0..PODS).for_each(|number| pod(&format!("pod{number}")).create().unwrap());
    let mut callers: Vec<_> =
        (0..PODS).map(|it| Caller::new(scene.scope.running(&format!("pod{it}")).unwrap())).collect();
    gateway.ready(2);
    let before = gateway.incarnations();
    gateway.edit(&json!({"flowLogs": {"enabled": true}}));
    let holder = || gateway.ready(2).into_iter().find(|replica| !replica.held.is_empty()).unwrap();
    holder();
    assert_eq!(gateway.incarnations(), before);
    outside.nft(METER);
    let _meter = Undo::new(move || outside.0.run(LAB.command("nft").arg("delete table ip witness")).map(drop));
    let mut pods: BTreeMap<u16, String> = callers.iter().map(|it| (it.server().port(), it.pod.name.clone())).collect();

    let mut made = round(&callers, || {});
    let addresses = callers[0].pod.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    scene.scope.kubectl(&["delete", "pod", "pod0"]).unwrap();
    let heir = pod("heir").annotation("ovn.kubernetes.io/ip_address", &addresses).start().unwrap();
    assert_eq!(heir.addresses, callers[0].pod.addresses);
    let _first = std::mem::replace(&mut callers[0], Caller::new(heir));
    pods.insert(callers[0].server().port(), "heir".into());
    made.extend(round(&callers, || {}));

    // One connection stays open through both takeovers.
    let mut long = callers[1].pod.net().unwrap().enter(|| Ok(TcpStream::connect(callers[1].server())?)).unwrap();
    long.write_all(&[0; 1000]).unwrap();
    let first = holder();
    made.extend(round(&callers, || {
        LAB.api().delete(Kind::POD, RELEASE_NAMESPACE, &first.pod).unwrap();
        until("it has handed over", || first.metric("holder") != Some(1));
    }));
    gateway.until("the pod is replaced", |status| status.members.iter().all(|member| member.pod != first.pod));
    long.write_all(&[0; 1000]).unwrap();
    let (agent, killed_at) = (holder().net.agent(), jiff::Timestamp::now());
    made.extend(round(&callers, || kill(agent, Signal::SIGKILL).unwrap()));
    long.write_all(&[0; 1000]).and_then(|()| long.shutdown(Shutdown::Write)).unwrap();
    assert_eq!(io::copy(&mut long, &mut io::sink()).unwrap(), 1502);
    assert_eq!(made.len(), CONNECTIONS);

    let flows =
        |more: &str| lines(&postern(&LAB, &format!("flows -n {} main -o json {more}", scene.name), "").unwrap());
    let mut wanted = Ports::new();
    for (ports, _) in &made {
        *wanted.entry(*ports).or_default() += 1;
    }
    let answers = Ports::from_iter(made);
    let counted = eventually("the records have the bytes that the outside saw", || {
        let records = flows("");
        let cut = by_ports(&records, |it| it.incomplete.into());
        let outbound = exact(&wanted, |_, _| false, (&records, |it| it.outbound.bytes), &metered("received"))?;
        // A closed connection is not copied, so what a takeover left without its ACK is repeated until the outside gives up.
        let data = by_ports(&records, |it| it.inbound.bytes.saturating_sub(it.inbound.packets * HEADER_BYTES));
        let is_unanswered = |ports: &(u16, u16), bytes: u64| {
            let packet = answers[ports] + HEADER_BYTES;
            let most = if data.get(ports) >= Some(&answers[ports]) { bytes / packet } else { 0 };
            cut.contains_key(ports) || (0..=most).any(|repeats| (bytes - repeats * packet).is_multiple_of(HEADER_BYTES))
        };
        let inbound = exact(&wanted, is_unanswered, (&records, |it| it.inbound.bytes), &metered("sent"))?;
        // Only the kill may lose a part. Any other comes once its replica has been heard.
        let lacking = records.iter().find(|it| it.incomplete && it.end.unwrap_or(it.start) < killed_at);
        ensure!(lacking.is_none(), "{lacking:?}");
        Ok((records, [outbound, inbound]))
    });
    let (records, exact) = counted.unwrap();
    println!("{} records, with exact counts outbound and inbound for {exact:?} of {CONNECTIONS}", records.len());
    assert!(exact.iter().all(|count| *count >= CONNECTIONS / 100 * 99));
    // The other records are of attempts that the kill broke, and of the connection that stayed open.
    let (found, seen) = (by_ports(&records, |_| 1), metered("received"));
    assert_eq!(seen.keys().find(|ports| found.get(ports) != wanted.get(ports).or(Some(&1))), None);
    assert_eq!(found.len(), seen.len());
    for Line { source, destination, .. } in &records {
        assert_eq!((source.namespace.as_ref(), source.pod.as_ref()), (Some(&scene.name), pods.get(&destination.port)));
    }
    assert!(records.iter().filter(|record| record.incomplete).count() <= 2 * PODS);
    let longest = records.iter().max_by_key(|record| record.outbound.bytes).unwrap();
    assert_eq!(longest.source.port, long.local_addr().unwrap().port());
    assert_eq!(longest.outbound.bytes, seen[&ports_of(longest)]);

    // A record whose end is known may still wait for a replica's next listing before it is written.
    let ended: Vec<&Line> = records.iter().filter(|it| it.end.is_some()).collect();
    let written = eventually("each record that has ended is in the log", || {
        let logged = logged(&format!("{}/main", scene.name));
        let ids: BTreeSet<&String> = logged.iter().map(|it| &it.id).collect();
        let missing: Vec<_> = ended.iter().filter(|it| !ids.contains(&it.id)).take(5).collect();
        ensure!(missing.is_empty(), "{missing:?}");
        Ok((ids.len(), logged.len()))
    });
    let (distinct, all) = written.unwrap();
    assert_eq!(distinct, all);
    assert!(ended.len() > CONNECTIONS - 2 * PODS, "{}", ended.len());

    let one = &records[5000];
    let asked = format!(
        "--egress-port {} --to {OUTSIDE_V4}:{} --at {}",
        one.egress.as_ref().unwrap().port,
        one.destination.port,
        one.start
    );
    assert_eq!(flows(&asked), std::slice::from_ref(one));
    assert_eq!(flows("--pod pod0").len(), CONNECTIONS / PODS / ROUNDS);
    assert_eq!(flows("--until 1h"), []);
}

#[test]
fn a_tenant_sees_only_its_own_flows() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let (tenant, other) = (Tenant::new(&lab, "flows", 88)?, lab.scope("flows-other")?);
    let (own, others) = (&tenant.scope.name, &other.name);
    // An administrator's gateway in the tenant's namespace, which serves another one too.
    let both = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [own, others]}]});
    let spec = json!({"flowLogs": {"enabled": true}, "sources": [{"pods": {"namespaceSelector": both}}]});
    eventually("the pool is known", || tenant.scope.apply(&tenant.manifest("exit", &spec).to_string()))?;
    let gateway = tenant.scope.existing_gateway("exit");
    gateway.ready()?;
    tenant.client("own")?;
    other.pod("foreign").start()?.until_seen_as(OUTSIDE_V4, tenant.address)?;

    let pods = |ran| lines(&ran).into_iter().map(|it| it.source.pod.unwrap_or_default()).collect::<BTreeSet<_>>();
    eventually("the administrator sees both pods", || {
        let seen = pods(postern(&lab, &format!("flows {own}/exit -o json"), "")?);
        ensure!(seen == ["foreign", "own"].map(String::from).into(), "{seen:?}");
        Ok(())
    })?;
    for arguments in ["flows -o json", "flows exit -o json"] {
        assert_eq!(pods(tenant.postern(arguments)?), ["own".into()].into(), "{arguments}");
    }
    assert_eq!(pods(tenant.postern(&format!("flows exit -o json --source-namespace {others}"))?), BTreeSet::new());
    for (arguments, reason) in [
        (format!("flows -n {others}"), "you may not read flows there"),
        ("flows -A".into(), "you may not read flows in every namespace"),
        ("flows absent".into(), "there is no gateway absent"),
    ] {
        let ran = tenant.postern(&arguments)?;
        assert!(ran.code == Some(1) && ran.out.is_empty() && ran.err.contains(reason), "{arguments}: {ran:?}");
    }
    let query = "{apiVersion: postern.dev/v2, kind: FlowQuery, metadata: {name: kept}}";
    assert!(tenant.refusal("create --filename=-", query)?.contains("is never stored"));
    let replica = gateway.replicas()?.remove(0).0;
    assert!(tenant.refusal(&format!("-n {RELEASE_NAMESPACE} port-forward {replica} 9447"), "")?.contains("forbidden"));
    Ok(())
}
