//! Decides which tests run at once, and in which lab. Each test begins by taking a turn, and waits here until it has one.
//!
//! Only tests that have begun can be chosen from, so `make e2e` gives every test a thread.

#![allow(clippy::unwrap_used, reason = "a test cannot go on without its lab")]

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use lab::Lab;
use parking_lot::{Condvar, Mutex};

use crate::recovery::until_recovered;

/// With more, two processors are never idle, and every test slows down by as much as is gained.
const AT_ONCE: usize = 4;
const SHARED_AT_ONCE: usize = 3;
/// Starting servers keeps a processor busy, so more run only while the labs have no tests.
const SANDBOXES_BESIDE_LABS: usize = 1;
const SANDBOXES_AT_ONCE: usize = 3;
/// The suites with the longest tests start first, so that the run does not end with one of those and idle labs.
const LONGEST: [&str; 6] = ["no_leak::", "failover::", "resilience::", "modules::", "cli::check::", "manual::"];

/// For a test that keeps to its own namespace, subnets and addresses, and bears a lost packet. Others run in its lab.
pub fn shared() -> Turn {
    Turn::take(Class::Shared)
}

/// For a test that disturbs the cluster, or looks at all of it. It has a lab to itself, while other labs are busy.
pub fn alone() -> Turn {
    Turn::take(Class::Alone)
}

/// For a test that a busy machine would fail, or that takes all of the machine. It has a lab, and nothing else runs.
pub fn quiet() -> Turn {
    Turn::take(Class::Quiet)
}

/// For a test that needs no lab.
pub fn sandbox() -> Turn {
    Turn::take(Class::Sandbox)
}

/// For a test that needs no lab, and that a busy machine would fail.
pub fn quiet_sandbox() -> Turn {
    Turn::take(Class::QuietSandbox)
}

/// The lab of this thread's turn.
pub fn lab() -> Result<Lab> {
    current().cloned()
}

pub fn current() -> Result<&'static Lab> {
    CURRENT.get().context("this thread has no lab; begin the test with a turn, and start threads with `turn::inherit`")
}

/// Makes `work` use this thread's lab on whichever thread it runs.
pub fn inherit<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let lab = CURRENT.get();
    move || {
        CURRENT.set(lab);
        work()
    }
}

thread_local! {
    static CURRENT: Cell<Option<&'static Lab>> = const { Cell::new(None) };
}

/// Attached on first use, because some suites run without any lab.
static LABS: LazyLock<Vec<OnceLock<Lab>>> =
    LazyLock::new(|| (0..Lab::count().unwrap()).map(|_| OnceLock::new()).collect());
static BOARD: Mutex<Board> = Mutex::new(Board { issued: 0, waiting: Vec::new(), running: Vec::new() });
static CHANGED: Condvar = Condvar::new();

/// In the order in which waiting tests are served. The quiet ones are last, so that the machine empties only once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Shared,
    Alone,
    Sandbox,
    Quiet,
    QuietSandbox,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    class: Class,
    rank: usize,
    number: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Lab(usize),
    Host,
}

struct Board {
    issued: usize,
    waiting: Vec<Ticket>,
    running: Vec<(Ticket, Place)>,
}

impl Board {
    fn place_for(&self, class: Class) -> Option<Place> {
        let count = |class| self.running.iter().filter(|(ticket, _)| ticket.class == class).count();
        let guests = |place| self.running.iter().filter(|(_, taken)| *taken == place).count();
        let first = Place::Lab(0);
        match class {
            _ if count(Class::Quiet) + count(Class::QuietSandbox) > 0 => None,
            _ if self.running.len() >= AT_ONCE => None,
            Class::Shared => (guests(first) == count(class) && count(class) < SHARED_AT_ONCE).then_some(first),
            Class::Alone => (0..LABS.len()).rev().map(Place::Lab).find(|place| guests(*place) == 0),
            // The labs come first at the processors, so a crowded one would starve these servers.
            Class::Sandbox if count(Class::Shared) > 0 => None,
            Class::Sandbox if count(Class::Alone) > 0 => (count(class) < SANDBOXES_BESIDE_LABS).then_some(Place::Host),
            Class::Sandbox => (count(class) < SANDBOXES_AT_ONCE).then_some(Place::Host),
            Class::Quiet => self.running.is_empty().then_some(first),
            Class::QuietSandbox => self.running.is_empty().then_some(Place::Host),
        }
    }

    fn admit(&mut self) {
        self.waiting.sort();
        for ticket in std::mem::take(&mut self.waiting) {
            match self.place_for(ticket.class) {
                Some(place) => self.running.push((ticket, place)),
                None => self.waiting.push(ticket),
            }
        }
        CHANGED.notify_all();
    }
}

/// Must be a test's first variable, so that it outlives all that the test has to clean up.
#[must_use = "dropping this ends the turn"]
pub struct Turn {
    ticket: Ticket,
    place: Place,
    name: String,
    began: Instant,
}

impl Turn {
    fn take(class: Class) -> Self {
        let name = thread::current().name().unwrap_or_default().to_owned();
        let rank = LONGEST.iter().position(|suite| name.starts_with(suite)).unwrap_or(LONGEST.len());
        let mut board = BOARD.lock();
        board.issued += 1;
        let ticket = Ticket { class, rank, number: board.issued };
        board.waiting.push(ticket);
        board.admit();
        let place = loop {
            match board.running.iter().find(|(running, _)| *running == ticket) {
                Some((_, place)) => break *place,
                None => CHANGED.wait(&mut board),
            }
        };
        drop(board);

        // Made first, so that the place is given back if there is no lab to attach to.
        let turn = Self { ticket, place, name, began: Instant::now() };
        if let Place::Lab(index) = place {
            CURRENT.set(Some(LABS[index].get_or_init(|| Lab::attach_to(index + 1).unwrap())));
        }
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let disturbed = CURRENT.take().filter(|_| self.ticket.class != Class::Shared);
        let trouble = disturbed.and_then(|lab| until_recovered(lab).err());
        let trouble = trouble.map(|error| format!(", which it left unwell: {error:#}")).unwrap_or_default();
        let place = match self.place {
            Place::Lab(index) => format!(" in lab {}", index + 1),
            Place::Host => String::new(),
        };
        // The harness would count the wait for the turn too, and hides what a test prints with a macro.
        let line = format!("{:>4} s  {}{place}{trouble}\n", self.began.elapsed().as_secs(), self.name);
        io::stderr().write_all(line.as_bytes()).ok();

        let mut board = BOARD.lock();
        board.running.retain(|(ticket, _)| *ticket != self.ticket);
        board.admit();
    }
}
