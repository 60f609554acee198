//! All five modules in one process, as with `MODULES=all`. What one of them loses must not stop the others.

mod losses;
pub mod probes;

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, Lab, RELEASE_NAMESPACE, Undo, eventually};
use serde_json::{Value, json};

use self::{
    losses::{ESSENTIAL, Loss, OPTIONAL},
    probes::{ALL, Module, Probes},
};
use crate::{cli::status::until_problem, resilience::controller, turn};

/// Postern's two pods, in a form that changes if one restarts or is unready for a moment.
fn pods(lab: &Lab) -> Result<Vec<Value>> {
    let pods = lab.api().list(Kind::POD, RELEASE_NAMESPACE, lab::CONTROLLERS)?;
    let state = |pod: &Value| {
        let (ready, restarts) = (pod.condition("Ready"), &pod["status"]["containerStatuses"][0]["restartCount"]);
        ensure!(ready["status"] == "True" && restarts == 0, "{} is {}", pod.name(), pod["status"]);
        Ok(json!([pod.name(), ready["lastTransitionTime"]]))
    };
    ensure!(pods.len() == 2, "Postern has {} pods", pods.len());
    pods.iter().map(state).collect()
}

/// The other modules act while `losses` last, and the stopped ones resume once `taken` is given back.
fn survive(lab: &Lab, probes: &mut Probes, losses: &[&Loss], taken: Undo) -> Result<()> {
    let stopped: Vec<Module> = losses.iter().flat_map(|loss| loss.stops).copied().collect();
    // Without its CRD, a module cannot be asked for anything.
    let undefined: Vec<Module> =
        losses.iter().filter(|loss| loss.is_definition()).flat_map(|loss| loss.stops).copied().collect();
    let (waiting, others): (Vec<_>, Vec<_>) =
        ALL.into_iter().filter(|module| !undefined.contains(module)).partition(|module| stopped.contains(module));

    probes.next_round();
    probes.ask(&waiting)?;
    losses.iter().try_for_each(|loss| loss.until_noticed(lab))?;
    probes.ask(&others)?;
    probes.until_done(&others)?;
    for module in waiting {
        ensure!(probes.is_done(module).is_err(), "{module:?} acted, so its backend was never away");
    }

    taken.now()?;
    probes.ask(&undefined)?;
    probes.until_done(&stopped).context("it does not resume")
}

/// One test, because starting the cloud takes longer than any of its steps.
#[test]
fn each_module_works_while_another_lacks_its_backend_or_crd_and_resumes_unaided() -> Result<()> {
    let _turn = turn::alone();
    let (lab, began) = (turn::lab()?, Instant::now());
    let modules = lab.all_modules()?;
    let (mut probes, before) = (Probes::new(&lab)?, pods(&lab)?);
    probes.ask(&ALL)?;
    probes.until_done(&ALL)?;

    for loss in OPTIONAL.iter().chain(&ESSENTIAL) {
        eprintln!("{:.0?}: without {:?}", began.elapsed(), loss.what);
        survive(&lab, &mut probes, &[loss], loss.take(&lab)?).with_context(|| format!("without {:?}", loss.what))?;
        assert_eq!(pods(&lab)?, before, "without {:?}", loss.what);
    }

    eprintln!("{:.0?}: starting without any of the optional ones", began.elapsed());
    // The CRDs go first, because an export's finalizer waits for the hub.
    let taken = OPTIONAL.iter().rev().map(|loss| loss.take(&lab)).collect::<Result<Vec<_>>>()?;
    lab.kubectl(&["delete", "pods", "--selector", lab::CONTROLLERS, "--namespace", RELEASE_NAMESPACE])?;
    let started = eventually("Postern's new pods are Ready", || pods(&lab))?;
    survive(&lab, &mut probes, &OPTIONAL.each_ref(), Undo::all(taken)).context("after a start without them")?;
    assert_eq!(pods(&lab)?, started);

    eprintln!("{:.0?}: restoring the lab", began.elapsed());
    drop(probes);
    let slices = lab.without_definition("slices.networking.kubeslice.io")?;
    until_problem(&lab, "exports waits for the CRD slices.networking.kubeslice.io")?;
    slices.now()?;
    modules.now()
}

#[test]
fn the_process_is_not_root_has_no_capabilities_and_cannot_write_its_root() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let pid = controller::process(&lab, &controller::leader(&lab, "")?)?;
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    for line in ["Uid:\t65532\t65532\t65532\t65532", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert!(status.lines().any(|it| it == line), "{line} is not in {status}");
    }
    let mounts = fs::read_to_string(format!("/proc/{pid}/mounts"))?;
    let root = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>()).find(|fields| fields[1] == "/");
    assert!(root.is_some_and(|fields| fields[3].starts_with("ro,")), "{mounts}");
    Ok(())
}
