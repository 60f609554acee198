//! BIRD as the pod's BFD peer: an implementation that shares nothing with ours.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use crate::namespace::{Process, command, until};
use crate::rig::{BOTH, Rig};

/// A row of `show bfd sessions`. Times are in seconds.
#[derive(Debug)]
pub struct Session {
    pub state: String,
    pub interval: String,
    pub timeout: String,
}

pub struct Bird<'a> {
    rig: &'a Rig,
    _process: Process,
}

impl<'a> Bird<'a> {
    pub fn start(rig: &'a Rig, interval_ms: u32) -> Self {
        write_configuration(rig, interval_ms);
        let mut bird = command("bird");
        bird.arg("-f").arg("-c").arg(rig.file("bird.conf")).arg("-s").arg(rig.file("bird.sock"));
        Self { rig, _process: rig.vpc.enter(|| Process::start(&mut bird)) }
    }

    pub fn reconfigure(&self, interval_ms: u32) {
        write_configuration(self.rig, interval_ms);
        assert!(self.ask("configure").iter().any(|line| line.contains("Reconfigured")));
    }

    /// Waits until the sessions of both families are so.
    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Session) -> bool) {
        until(what, || self.both(&holds));
    }

    pub fn both(&self, holds: impl Fn(&Session) -> bool) -> bool {
        let lines = self.ask("show bfd sessions");
        let session = |line: &String, address: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [first, _, state, .., interval, timeout] if first.trim_start_matches("1020-") == address => {
                Some(Session { state: state.into(), interval: interval.into(), timeout: timeout.into() })
            }
            _ => None,
        };
        BOTH.iter()
            .all(|family| lines.iter().find_map(|line| session(line, family.internal)).is_some_and(|s| holds(&s)))
    }

    /// What BIRD has logged of sessions that left the state Up.
    pub fn losses(&self) -> Vec<String> {
        let log = fs::read_to_string(self.rig.file("bird.log")).unwrap();
        log.lines().filter(|line| line.contains("changed state from Up")).map(str::to_owned).collect()
    }

    /// Gives nothing while BIRD is starting.
    fn ask(&self, request: &str) -> Vec<String> {
        let Ok(mut socket) = UnixStream::connect(self.rig.file("bird.sock")) else { return Vec::new() };
        let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
        let _greeting = lines.next();
        writeln!(socket, "{request}").unwrap();
        let mut reply = Vec::new();
        for line in lines {
            let is_last = line.starts_with(|first: char| first.is_ascii_digit()) && line.get(4..5) == Some(" ");
            reply.push(line);
            if is_last {
                break;
            }
        }
        reply
    }
}

fn write_configuration(rig: &Rig, interval_ms: u32) {
    let neighbours = BOTH.map(|family| format!(r#"neighbor {} dev "pod" local {};"#, family.internal, family.router));
    let configuration = format!(
        r#"log "{}" all;
        router id 10.16.0.1;
        protocol device {{}}
        protocol bfd {{
            debug {{ events }};
            interface "pod" {{ interval {interval_ms} ms; multiplier 10; }};
            {}
        }}"#,
        rig.file("bird.log").display(),
        neighbours.join(" "),
    );
    fs::write(rig.file("bird.conf"), configuration).unwrap();
}
