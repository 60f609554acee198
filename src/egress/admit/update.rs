//! What an update may change.

use super::{
    Subject,
    report::{FindingsBuilder, Quoted},
};

pub(super) fn check_immutable(new: &Subject, old: &Subject, report: &mut FindingsBuilder) {
    let prefixes = (new.spec.workload.prefix.as_str(), old.spec.workload.prefix.as_str());
    for (field, (new, old)) in [("spec.vpc", (new.vpc(), old.vpc())), ("spec.workload.prefix", prefixes)] {
        if new != old {
            let (old, new) = (Quoted(old), Quoted(new));
            report.error(field, format_args!("cannot change from {old} to {new}; create a new gateway instead"));
        }
    }
}
