//! What holding adds to the start of real pods, and how soon a running pod follows a new label.

use std::{
    net::{IpAddr, TcpListener, UdpSocket},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{ECHO_PORT, Json, Kind, Lab, OUTSIDE_V4, PATIENCE, Scope, eventually};
use serde_json::json;

use crate::{
    figures::{Figures, median, percentile, progress},
    stage::each,
};

pub const KEYS: &[&str] = &["hold_added_ms", "hold_burst_ratio", "relabel_ms"];
const SINGLES: usize = 100;
const BURST: usize = 1000;
const RELABELS: usize = 50;

/// A namespace with a gateway for its labelled pods.
struct Side {
    scope: Scope,
    exit: IpAddr,
}

struct Scene {
    lab: Lab,
    held: Side,
    /// Its gateway has `whenUnavailable: Bypass`, and so routes the same way and holds nothing.
    unheld: Side,
    port: u16,
    /// When each connection reached the outside host.
    calls: Receiver<Instant>,
}

pub fn measure(figures: &mut Figures, shrink: usize) -> Result<()> {
    let scene = Scene::new()?;
    let _hasty = scene.lab.without_arp_probing()?;
    figures.attempt(&["relabel_ms"], |figures| {
        let times = scene.relabels(RELABELS / shrink)?;
        figures.milliseconds("relabel_worst_ms", percentile(times.clone(), 100));
        figures.milliseconds("relabel_ms", median(times));
        Ok(())
    });
    figures.attempt(&["hold_added_ms"], |figures| {
        let (mut held, mut unheld) = (Vec::new(), Vec::new());
        for _ in 0..SINGLES / shrink {
            held.push(scene.start(&scene.held, 1)?);
            unheld.push(scene.start(&scene.unheld, 1)?);
        }
        let (held, unheld) = (median(held), median(unheld));
        figures.ratio("hold_start", held, unheld);
        figures.decimal("hold_added_ms", (held.as_secs_f64() - unheld.as_secs_f64()) * 1000.0);
        Ok(())
    });
    figures.attempt(&["hold_burst_ratio"], |figures| {
        progress("starting two bursts of pods");
        let held = scene.start(&scene.held, BURST / shrink)?;
        figures.ratio("hold_burst", held, scene.start(&scene.unheld, BURST / shrink)?);
        Ok(())
    });
    Ok(())
}

impl Scene {
    fn new() -> Result<Self> {
        let lab = Lab::attach()?;
        let side = |name, when_unavailable| -> Result<Side> {
            let (scope, sources) = (lab.scope(name)?, "[{pods: {podSelector: {matchLabels: {exit: gateway}}}}]");
            let spec =
                format!("{{external: {{subnet: external}}, whenUnavailable: {when_unavailable}, sources: {sources}}}");
            let gateway = scope.gateway("exit", &spec)?;
            gateway.ready()?;
            Ok(Side { exit: *gateway.external_like(OUTSIDE_V4)?.first().context("the gateway has no address")?, scope })
        };
        let (held, unheld) = (side("held", "DropFromCreation")?, side("unheld", "Bypass")?);
        let listener = lab.net("outside")?.enter(|| Ok(TcpListener::bind((OUTSIDE_V4, 0))?))?;
        let (port, (sender, calls)) = (listener.local_addr()?.port(), mpsc::channel());
        thread::spawn(move || listener.incoming().try_for_each(|_| sender.send(Instant::now())));
        Ok(Self { lab, held, unheld, port, calls })
    }

    /// The time from asking for `count` pods until each has connected. Returns once they are gone again.
    fn start(&self, Side { scope, .. }: &Side, count: usize) -> Result<Duration> {
        let (command, began) = (json!(["nc", OUTSIDE_V4, self.port.to_string()]), Instant::now());
        each(0..count, |number| {
            let pod = scope.pod(&format!("pod-{number}")).label("exit", "gateway").with(|pod| {
                pod["spec"]["restartPolicy"] = "Never".into();
                pod["spec"]["containers"][0]["command"] = command.clone();
                // A node then starts ten at a time. The lab's nodes would be swamped by hundreds.
                pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "180m"}});
            });
            pod.create()
        })?;
        let calls =
            (0..count).map(|done| self.calls.recv_timeout(PATIENCE).with_context(|| format!("{done} pods connected")));
        let last = calls.collect::<Result<Vec<_>>>()?.pop().context("no pod was started")?;
        scope.kubectl(&["delete", "--raw", &format!("/api/v1/namespaces/{}/pods?labelSelector=exit", scope.name)])?;
        eventually("the pods and their ports are gone", || {
            ensure!(self.lab.api().list(Kind::POD, &scope.name, "exit")?.is_empty());
            ensure!(self.lab.rows("Logical_Switch_Port")?.iter().all(|port| !port["name"].text().starts_with("pod-")));
            Ok(())
        })?;
        self.lab.settle()?;
        Ok(last - began)
    }

    /// Each time is from sending a running pod's label until a datagram of its is seen with the gateway's address.
    fn relabels(&self, count: usize) -> Result<Vec<Duration>> {
        let pod = self.held.scope.pod("relabelled").start()?;
        let socket = pod.net()?.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?))?;
        socket.set_read_timeout(Some(Duration::from_millis(10)))?;
        let (mut times, wanted) = (Vec::new(), format!("{}\n", self.held.exit));
        for _ in 0..count {
            pod.until_seen_as_node(OUTSIDE_V4)?;
            self.lab.settle()?;
            let (began, mut answer) = (Instant::now(), [0; 64]);
            socket.set_nonblocking(true)?;
            while socket.recv(&mut answer).is_ok() {}
            socket.set_nonblocking(false)?;
            pod.label("exit", Some("gateway"))?;
            loop {
                ensure!(began.elapsed() < PATIENCE, "the pod does not follow its label");
                socket.send_to(b"?", (OUTSIDE_V4, ECHO_PORT))?;
                if socket.recv(&mut answer).is_ok_and(|length| answer[..length] == *wanted.as_bytes()) {
                    break;
                }
                thread::sleep(Duration::from_millis(2));
            }
            times.push(began.elapsed());
            pod.label("exit", None)?;
        }
        Ok(times)
    }
}
