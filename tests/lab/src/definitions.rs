//! Adding CRDs to the lab, and taking them away.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::api::{Json, Kind};
use crate::faults::Undo;
use crate::handle::Lab;
use crate::sandbox::definitions;
use crate::wait::{eventually, within};

impl Lab {
    /// Installs those of other projects' CRDs that the lab lacks, until the result is dropped.
    pub fn define(&self, names: &[&'static str]) -> Result<Undo> {
        let (lab, added) = (self.clone(), self.define_missing(names)?);
        Ok(Undo::new(move || lab.undefine(&added)))
    }

    /// Returns those that it added.
    pub(crate) fn define_missing(&self, names: &[&'static str]) -> Result<Vec<&'static str>> {
        let mut missing = Vec::new();
        for name in names {
            missing.extend(self.api().find(Kind::DEFINITION, "", name)?.is_none().then_some(*name));
        }
        if !missing.is_empty() {
            self.kubectl_with(&["create", "-f", "-"], &definitions(&missing)?)?;
        }
        missing.iter().try_for_each(|name| self.until_established(name))?;
        Ok(missing)
    }

    /// Deletes a CRD until the result is dropped. Its objects do not come back.
    pub fn without_definition(&self, name: &str) -> Result<Undo> {
        let mut saved = self.api().get(Kind::DEFINITION, "", name)?;
        let old = saved["metadata"].take();
        saved["metadata"] = json!({"name": name, "labels": old["labels"], "annotations": old["annotations"]});
        saved["status"].take();
        let lab = self.clone();
        let undo = Undo::new(move || {
            eventually("the CRD is back", || lab.api().create(Kind::DEFINITION, "", &saved))?;
            lab.until_established(saved.name())
        });
        self.undefine(&[name])?;
        Ok(undo)
    }

    /// For a test that would destroy every object of a kind. An earlier test's namespace gets a moment to go.
    pub fn require_none(&self, kind: Kind) -> Result<()> {
        within(Duration::from_secs(30), &format!("the lab has no {}", kind.1), || {
            let objects = self.api().list(kind, "", "")?;
            let names: Vec<_> = objects.iter().map(Json::name).collect();
            ensure!(names.is_empty(), "this test would destroy {names:?}; delete them, or run `make lab-down`");
            Ok(())
        })
    }

    fn undefine(&self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| self.api().delete(Kind::DEFINITION, "", name))?;
        eventually("the CRDs are gone", || {
            for name in names {
                let left = self.api().find(Kind::DEFINITION, "", name)?;
                ensure!(left.is_none(), "{name} is {}", left.unwrap_or_default()["status"]);
            }
            Ok(())
        })
    }

    fn until_established(&self, name: &str) -> Result<()> {
        eventually(&format!("{name} is served"), || {
            let definition = self.api().get(Kind::DEFINITION, "", name)?;
            ensure!(definition.condition("Established")["status"] == "True", "it is {}", definition["status"]);
            Ok(())
        })
    }
}
