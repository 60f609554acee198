//! The two controllers at 3,000 pods and 10 gateways each. The pods have ports, and are never scheduled.
//!
//! ovn-northd is stopped meanwhile: with so many ports OVN would take both processors.

use std::{
    fs,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{CONTROL, Json, Kind, Lab, Scope, within};
use serde_json::{Value, json};

use super::side::{Gateway, Side, selecting};
use crate::{
    figures::{Figures, median, progress},
    northbound::Monitor,
    stage::each,
};

const GATEWAYS: usize = 10;
const PODS: usize = 3000;
/// This many pods get their label one by one, for the processor time.
const EVENTS: usize = 1000;
const EVENT_PAUSE: Duration = Duration::from_millis(50);
/// These get it with longer pauses, for the time to the row.
const SAMPLES: usize = 50;
const SAMPLE_PAUSE: Duration = Duration::from_millis(500);

struct Cluster<'a> {
    lab: &'a Lab,
    scope: &'a Scope,
    monitor: Monitor,
    /// Each pod's port, and the number of groups that hold it while no gateway does.
    ports: Vec<(String, usize)>,
    events: usize,
}

/// The time to the row, and each side's processor time over the events.
struct Run {
    label: Duration,
    /// The part of that until the API server has answered the write.
    write: Duration,
    postern: Duration,
    kube_ovn: Duration,
}

pub fn measure(figures: &mut Figures, lab: &Lab, shrink: usize) -> Result<()> {
    let scope = lab.scope("controllers")?;
    let create = |side: Side| -> Result<Vec<Gateway>> {
        (0..GATEWAYS)
            .map(|number| side.create((lab, &scope), &format!("{}-{number}", side.name()), &json!({})))
            .collect()
    };
    let (ours, theirs) = (create(Side::Postern)?, create(Side::KubeOvn)?);
    ours.iter().chain(&theirs).try_for_each(|gateway| gateway.ready(&[]).map(drop))?;
    lab.settle()?;
    let _without_northd = lab.outage("ovn-northd")?;
    let mut cluster = Cluster::fill(lab, &scope, PODS / shrink, EVENTS / shrink)?;

    let with_theirs = cluster.run(&theirs)?;
    theirs.iter().try_for_each(Gateway::delete)?;
    let with_ours = cluster.run(&ours)?;
    figures.ratio("kube_ovn_label", with_ours.label, with_theirs.label);
    figures.milliseconds("kube_ovn_label_write_ms", with_ours.write);
    // All that Postern takes counts, but of kube-ovn only what it takes beyond the run without gateways of its own.
    figures.milliseconds("kube_ovn_cpu_without_gateways_ms", with_ours.kube_ovn);
    figures.ratio("kube_ovn_cpu", with_ours.postern, with_theirs.kube_ovn.saturating_sub(with_ours.kube_ovn));
    // The gateways can go only once ovn-northd is back, which should not find so many ports.
    cluster.empty()
}

impl<'a> Cluster<'a> {
    fn fill(lab: &'a Lab, scope: &'a Scope, pods: usize, events: usize) -> Result<Self> {
        progress(&format!("creating {pods} pods"));
        each(0..pods, |number| {
            let pod = scope.pod(&format!("pod-{number}")).label("exit", &(number % GATEWAYS).to_string());
            pod.with(|pod| pod["spec"]["schedulerName"] = "none".into()).create()
        })?;
        let names: Vec<_> = (0..pods).map(|number| format!("pod-{number}.{}", scope.name)).collect();
        within(Duration::from_mins(20), "kube-ovn has dealt with every pod", || {
            thread::sleep(Duration::from_secs(5));
            let all = lab.api().list(Kind::POD, &scope.name, "exit")?;
            ensure!(all.iter().all(|pod| pod.annotation("ovn.kubernetes.io/allocated") == "true"));
            Ok(())
        })?;
        until_idle(lab)?;
        let monitor = lab.control().enter(|| Monitor::open((CONTROL.v4(), 6641).into()))?;
        let rows = lab.rows("Logical_Switch_Port")?;
        let port = |name: &String| {
            let id = rows.iter().find(|row| row["name"] == **name).context("a pod has no port")?["_uuid"].text();
            Ok((id.to_owned(), monitor.groups_of(id)))
        };
        Ok(Self { lab, scope, ports: names.iter().map(port).collect::<Result<_>>()?, monitor, events })
    }

    fn empty(&self) -> Result<()> {
        each(0..self.ports.len(), |number| {
            self.lab.api().delete(Kind::POD, &self.scope.name, &format!("pod-{number}"))
        })?;
        until_idle(self.lab)
    }

    fn label(&self, pod: usize, has_it: bool) -> Result<()> {
        let labels = json!({"exit": has_it.then(|| (pod % GATEWAYS).to_string())});
        self.lab
            .api()
            .patch(Kind::POD, &self.scope.name, &format!("pod-{pod}"), &json!({"metadata": {"labels": labels}}))
            .map(drop)
    }

    fn until_routed(&mut self, pods: std::ops::Range<usize>) -> Result<Instant> {
        let ports = &self.ports[pods];
        self.monitor.until("pods are routed", |it| ports.iter().all(|(port, before)| it.groups_of(port) > *before))
    }

    fn run(&mut self, gateways: &[Gateway]) -> Result<Run> {
        let (unlabelled, pods) = (self.events + SAMPLES, self.ports.len());
        progress(&format!("{} and the others take the pods", gateways[0].name));
        (0..unlabelled).try_for_each(|pod| self.label(pod, false))?;
        for (number, gateway) in gateways.iter().enumerate() {
            gateway.patch(&json!({"selectors": selecting(self.scope, &number.to_string())}))?;
        }
        until_idle(self.lab)?;
        self.monitor.catch_up();
        self.until_routed(unlabelled..pods)?;
        ensure!(
            self.ports[..unlabelled].iter().all(|(port, before)| self.monitor.groups_of(port) == *before),
            "a pod is routed early"
        );

        let (before, began) = (processor_times(self.lab)?, Instant::now());
        for pod in 0..self.events {
            thread::sleep((EVENT_PAUSE * u32::try_from(pod)?).saturating_sub(began.elapsed()));
            self.label(pod, true)?;
        }
        self.until_routed(0..self.events)?;
        until_idle(self.lab)?;
        let after = processor_times(self.lab)?;

        let (mut times, mut writes) = (Vec::new(), Vec::new());
        for pod in self.events..unlabelled {
            thread::sleep(SAMPLE_PAUSE);
            let began = Instant::now();
            self.label(pod, true)?;
            writes.push(began.elapsed());
            times.push(self.until_routed(pod..pod + 1)? - began);
        }
        let [postern, kube_ovn] = [0, 1].map(|side| after[side].saturating_sub(before[side]));
        Ok(Run { label: median(times), write: median(writes), postern, kube_ovn })
    }
}

fn until_idle(lab: &Lab) -> Result<()> {
    within(Duration::from_mins(10), "both controllers are idle", || {
        let before: Duration = processor_times(lab)?.into_iter().sum();
        thread::sleep(Duration::from_secs(2));
        let used = processor_times(lab)?.into_iter().sum::<Duration>().saturating_sub(before);
        ensure!(used < Duration::from_millis(60), "they took {used:?}");
        Ok(())
    })
}

/// So far: of both of Postern's replicas, and of kube-ovn's one controller.
fn processor_times(lab: &Lab) -> Result<[Duration; 2]> {
    let pods = lab.api().list(Kind::POD, lab::RELEASE_NAMESPACE, lab::CONTROLLERS)?;
    let ours: Vec<String> = pods.iter().map(|pod: &Value| format!("POSTERN_POD_NAME={}", pod.name())).collect();
    let mut times = [Duration::ZERO; 2];
    for (time, marks) in times.iter_mut().zip([ours, vec!["POD_NAME=kube-ovn-controller".into()]]) {
        for mark in marks {
            let stat = fs::read_to_string(process(&mark)?.join("stat"))?;
            // In user and in kernel mode, in hundredths of a second.
            for ticks in stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2) {
                *time += Duration::from_millis(10) * ticks.parse::<u32>()?;
            }
        }
    }
    Ok(times)
}

/// The folder in /proc of the process that has this variable.
fn process(variable: &str) -> Result<PathBuf> {
    let has_it = |folder: &PathBuf| {
        fs::read(folder.join("environ"))
            .unwrap_or_default()
            .split(|byte| *byte == 0)
            .any(|it| it == variable.as_bytes())
    };
    fs::read_dir("/proc")?
        .flatten()
        .map(|entry| entry.path())
        .find(has_it)
        .with_context(|| format!("no process has {variable}"))
}
