//! The lab's waits, for conditions that are plain truths.

use std::time::Duration;

use anyhow::Context;

#[track_caller]
pub fn until_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    lab::eventually(what, || attempt().context("it never happened")).unwrap()
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(()));
}

#[track_caller]
pub fn throughout(span: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    lab::throughout(span, what, || holds().then_some(()).context("it changed")).unwrap();
}
