//! Asks the controller for records, a page at a time.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, anyhow, bail, ensure};
use kube::{
    Api,
    api::{DynamicObject, PostParams},
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::flow_query::{KIND, Spec, Status},
    cli::live,
    egress::flows::Line,
    runtime::describe_error,
};

/// More than a controller usually keeps.
const REMEMBERED: usize = 500_000;

pub struct Pages {
    api: Api<DynamicObject>,
    spec: Spec,
    /// The ended records that were given lately, and before that. Each replica of the controller has them all.
    given: [HashSet<String>; 2],
    warned: BTreeSet<String>,
}

impl Pages {
    pub fn new(api: Api<DynamicObject>, spec: Spec) -> Self {
        Self { api, spec, given: Default::default(), warned: BTreeSet::new() }
    }

    /// All that has come since the last call, by their start.
    pub async fn rest(&mut self) -> anyhow::Result<Vec<Line>> {
        let (mut lines, mut cursors) = (Vec::<Line>::new(), self.spec.cursors.clone());
        loop {
            let status = self.ask(&Spec { cursors: cursors.clone(), ..self.spec.clone() }).await?;
            for line in status.records.lines() {
                lines.push(serde_json::from_str(line).context("cannot read the controller's answer")?);
            }
            // Counts in a warning change, and its beginning does not.
            let is_new = |it: &&String| self.warned.insert(it.chars().filter(|it| !it.is_ascii_digit()).collect());
            status.warnings.iter().filter(is_new).for_each(|warning| eprintln!("warning: {warning}"));
            cursors.insert(status.replica, status.next);
            if !status.more {
                break;
            }
        }
        self.spec.cursors = cursors;
        // One that was open on an earlier page may have ended on a later one, and one replica may lack a pod's name.
        lines.sort_by(|a, b| order(a).cmp(&order(b)));
        lines.dedup_by(|a, b| a.id == b.id);
        if self.given[0].len() > REMEMBERED {
            self.given = [HashSet::new(), std::mem::take(&mut self.given[0])];
        }
        lines.retain(|line| !self.given[1].contains(&line.id) && self.given[0].insert(line.id.clone()));
        Ok(lines)
    }

    async fn ask(&self, spec: &Spec) -> anyhow::Result<Status> {
        let query =
            json!({"apiVersion": KIND.api_version(), "kind": KIND.name, "metadata": {"name": "flows"}, "spec": spec});
        let (params, query) = (PostParams { dry_run: true, ..PostParams::default() }, serde_json::from_value(query)?);
        let answer = match live::with_timeout(self.api.create(&params, &query)).await? {
            Err(kube::Error::Api(status)) if status.code == 404 && !status.message.starts_with("namespaces") => {
                bail!("the cluster serves no flow logs; they need Postern with modules.egress.mode=manage")
            }
            Err(kube::Error::Api(status)) if status.code == 403 => {
                bail!("you may not read flows there; the namespace's role view allows it: {}", status.message)
            }
            answer => answer.map_err(|error| anyhow!("cannot ask the controller: {}", describe_error(error)))?,
        };
        let status = Option::<Status>::deserialize(&answer.data["status"])?;
        let status = status.context("the controller's webhook was not called; run `postern status`")?;
        ensure!(status.error.is_empty(), "{}", status.error);
        Ok(status)
    }
}

fn order(line: &Line) -> impl Ord {
    (line.start, &line.id, line.end.is_none(), line.source.pod.is_none())
}
