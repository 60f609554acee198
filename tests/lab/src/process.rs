//! Running a program to its end.

use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};

/// Kubernetes' programs are written in Go. With this they collect garbage less often, which trades memory for
/// processor time, and that is what limits the tests.
pub const LAZY_GO: (&str, &str) = ("GOGC", "400");
/// A lab runs dozens of them on few processors, where their idle threads would only take time from each other.
pub const SERIAL_GO: (&str, &str) = ("GOMAXPROCS", "1");

pub trait Run {
    /// Gives the program `input` and returns its standard output. An error holds its standard error.
    fn feed(&mut self, input: &str) -> Result<String>;

    fn run(&mut self) -> Result<String> {
        self.feed("")
    }
}

impl Run for Command {
    fn feed(&mut self, input: &str) -> Result<String> {
        let program = self.get_program().display().to_string();
        let child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {program}"))?;
        let mut stdin = child.stdin.take().context("no pipe")?;
        let output = thread::scope(|scope| {
            // A program that stops reading says why through its exit status.
            scope.spawn(move || stdin.write_all(input.as_bytes()).ok());
            child.wait_with_output()
        })?;
        let name = program.rsplit('/').next().unwrap_or_default();
        ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// `text` as one word of a shell script.
pub fn quoted(text: impl std::fmt::Display) -> String {
    format!("'{}'", text.to_string().replace('\'', r"'\''"))
}

/// Runs `work` on every item at once.
pub fn each<T: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().try_for_each(joined)
    })
}

pub fn joined<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
