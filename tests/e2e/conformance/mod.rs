//! All that Postern relies on in kube-ovn and Multus. It passes on the real ones and on the stand-in, and so makes the
//! other suites' results on the stand-in worth something. Postern takes no part in it.

mod pods;
mod router;
mod switches;

use anyhow::{Result, ensure};
use lab::{Lab, OUTSIDE_V4, Pod, eventually};

fn has_row(lab: &Lab, table: &str, column: &str, value: &str) -> Result<bool> {
    Ok(lab.rows(table)?.iter().any(|row| row[column] == value))
}

fn until_cut_off(pod: &Pod) -> Result<()> {
    eventually("the pod is cut off", || {
        ensure!(pod.seen_as(OUTSIDE_V4).is_err(), "it still reaches the outside host");
        Ok(())
    })
}
