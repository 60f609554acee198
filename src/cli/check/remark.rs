//! A finding, with the object and the line that it is about.

use serde::Serialize;

use crate::{
    api::{Finding, Findings, Key, Severity},
    cli::output,
    input::{Document, Place},
};

#[derive(Serialize)]
pub struct Remark {
    file: String,
    line: usize,
    kind: String,
    namespace: String,
    name: String,
    #[serde(flatten)]
    finding: Finding,
    #[serde(skip)]
    place: Place,
}

#[derive(Default, Serialize)]
pub struct Remarks(Vec<Remark>);

impl Remarks {
    /// Adds the findings about one object, from the top of its file down.
    pub fn add(&mut self, document: &Document, key: &Key, findings: Findings) {
        let first = self.0.len();
        self.0.extend(findings.into_iter().map(|finding| {
            let place = document.locate(&finding.field);
            let Key { namespace, name } = key.clone();
            let (file, kind) = (place.file().into(), document.kind().into());
            Remark { file, line: place.line(), kind, namespace, name, finding, place }
        }));
        self.0[first..].sort_by_key(|remark| remark.line);
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.0.iter().filter(|remark| remark.finding.severity == severity).count()
    }

    /// Whether there is no error and, if `strict`, no warning either.
    pub fn pass(&self, strict: bool) -> bool {
        if strict { self.0.is_empty() } else { self.count(Severity::Error) == 0 }
    }

    pub fn render(&self, colour: bool) -> String {
        let render =
            |Remark { finding, place, .. }: &Remark| place.render(finding.severity, &finding.to_string(), colour);
        self.0.iter().map(|remark| render(remark) + "\n").collect()
    }

    /// For a command whose standard output holds something else.
    pub fn show_aside(&self) {
        eprint!("{}", self.render(output::has_colour(&std::io::stderr())));
    }
}
