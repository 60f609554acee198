//! A standby's end of the streams: turns frames into operations on its connection table.

use super::sender::SNAPSHOT_INTERVAL;
use super::{Change, Entry, Frame, Tuple};

/// In a connection's mark: its source, or its destination, has sent a FIN. The other bits are the mark of a copy.
pub const SOURCE_FIN: u32 = 1 << 30;
pub const DESTINATION_FIN: u32 = 1 << 31;
pub const BOTH_FINS: u32 = SOURCE_FIN | DESTINATION_FIN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// With this connection mark, and in the place of any entry that has the same tuple or the same egress port.
    Put(Entry, u32),
    Remove(Tuple),
    /// Remove every translated connection that has another mark.
    Sweep(u32),
}

/// Each snapshot's entries get a mark of their own. So the old copies stay until the new ones are whole, and a takeover in
/// between loses no more than it would have before.
#[derive(Clone, Debug)]
pub struct Receiver {
    mark: u32,
}

impl Receiver {
    /// `random` keeps its marks apart from those that an earlier run of the agent has left in the kernel.
    pub fn new(random: u32) -> Self {
        Self { mark: random & !BOTH_FINS }
    }

    pub fn operations(&mut self, frame: Frame) -> impl Iterator<Item = Operation> + use<> {
        if frame.begins_snapshot {
            // The connections that this replica translated itself have the mark 0.
            self.mark = ((self.mark + 1) & !BOTH_FINS).max(1);
        }
        let mark = self.mark;
        // A copy sees no packets, so it has to last until the next snapshot, even a late one.
        let grace = u32::try_from(SNAPSHOT_INTERVAL.as_secs() * 2).unwrap_or(u32::MAX);
        let changes = frame.changes.into_iter().map(move |change| match change {
            Change::Put(entry) => Operation::Put(Entry { timeout: entry.timeout.saturating_add(grace), ..entry }, mark),
            Change::Remove(tuple) => Operation::Remove(tuple),
        });
        changes.chain(frame.ends_snapshot.then_some(Operation::Sweep(mark)))
    }
}
