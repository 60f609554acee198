//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Long enough for a busy machine; nothing that works waits this long.
pub const PATIENCE: Duration = Duration::from_mins(2);
const PAUSE: Duration = Duration::from_millis(100);

/// Tries until `attempt` succeeds. Giving up, it reports the last error.
pub fn eventually<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    within(PATIENCE, what, attempt)
}

pub fn within<T>(patience: Duration, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < patience => sleep(PAUSE + began.elapsed() / 50),
            result => return result.with_context(|| format!("gave up waiting until {what}")),
        }
    }
}

/// Checks again and again that something stays so.
pub fn throughout(span: Duration, what: &str, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    loop {
        check().with_context(|| format!("after {:.1?} it is no longer true that {what}", began.elapsed()))?;
        if began.elapsed() >= span {
            return Ok(());
        }
        sleep(PAUSE);
    }
}
