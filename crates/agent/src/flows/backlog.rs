//! The batches that wait for the controller, within a fixed amount of memory.

use std::collections::VecDeque;

use super::{Batch, Header, Receipt, State, encode};

/// 200,000 to 400,000 observations. Past it the oldest are lost.
const MOST_BYTES: usize = 16 << 20;
/// Acknowledged batches stay for a controller that starts, or that is a little behind the leader.
const MOST_ACKNOWLEDGED_BYTES: usize = 2 << 20;

#[derive(Debug)]
struct Stored {
    bytes: Box<[u8]>,
    /// The records that end in it.
    records: u64,
    lost: u64,
}

impl Stored {
    fn size(&self) -> usize {
        self.bytes.len() + size_of::<Self>()
    }
}

#[derive(Debug, Default)]
pub struct Backlog {
    run: u64,
    batches: VecDeque<Stored>,
    /// The number of the oldest.
    first: u64,
    acknowledged: u64,
    bytes: usize,
    lost: u64,
}

impl Backlog {
    pub fn new(run: u64) -> Self {
        Self { run, ..Self::default() }
    }

    /// `lost` records could not be observed.
    pub fn push(&mut self, batch: &Batch, lost: u64) {
        let records =
            batch.observations.iter().filter(|it| matches!(it.state, State::Ended | State::Denied)).count() as u64;
        let stored = Stored { bytes: encode(batch).into(), records, lost };
        (self.bytes, self.lost) = (self.bytes + stored.size(), self.lost + lost);
        self.batches.push_back(stored);
        while self.bytes > if self.first < self.acknowledged { MOST_ACKNOWLEDGED_BYTES } else { MOST_BYTES } {
            let Some(oldest) = self.batches.pop_front() else { break };
            if let Some(next) = self.batches.front_mut().filter(|_| self.first >= self.acknowledged) {
                next.lost += oldest.records + oldest.lost;
                self.lost += oldest.records;
            }
            (self.bytes, self.first) = (self.bytes - oldest.size(), self.first + 1);
        }
    }

    /// Returns whether that is news.
    pub fn acknowledge(&mut self, Receipt { run, next, is_written }: Receipt) -> bool {
        let is_news = is_written && run == self.run && (self.acknowledged + 1..=self.end()).contains(&next);
        self.acknowledged = if is_news { next } else { self.acknowledged };
        is_news
    }

    /// Where a reader begins that opens with this receipt.
    pub fn start(&self, receipt: Receipt) -> u64 {
        if receipt.run == self.run { receipt.next } else { 0 }
    }

    /// The message with the first batch from `next` on, or with none.
    pub fn message(&self, next: u64) -> (Header, Vec<u8>) {
        let number = next.max(self.first);
        let stored = usize::try_from(number - self.first).ok().and_then(|at| self.batches.get(at));
        let (lost, batch) = stored.map_or((0, &[][..]), |it| (it.lost, &it.bytes));
        let header = Header { run: self.run, number: stored.map(|_| number), acknowledged: self.acknowledged, lost };
        (header, [&encode(&header), batch].concat())
    }

    /// Whether any batch is there from `next` on.
    pub fn has(&self, next: u64) -> bool {
        next < self.end()
    }

    pub fn is_written(&self) -> bool {
        self.acknowledged == self.end()
    }

    /// Whether so much waits that a report of open connections would only push out ended ones.
    pub fn is_backed_up(&self) -> bool {
        self.first >= self.acknowledged && self.bytes > MOST_ACKNOWLEDGED_BYTES
    }

    pub fn lost(&self) -> u64 {
        self.lost
    }

    fn end(&self) -> u64 {
        self.first + self.batches.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flows::{Counts, Flow, Observation, decode};

    fn batch() -> Batch {
        let end = "[2001:db8::1]:40000".parse().unwrap();
        let flow = Flow { protocol: 6, source: end, egress: end, destination: end };
        let (outbound, inbound) = (Counts::default(), Counts::default());
        let observation = Observation { flow, began: u64::MAX, is_copy: false, state: State::Ended, outbound, inbound };
        Batch { observations: vec![observation; 1000], ..Batch::default() }
    }

    #[test]
    fn without_a_reader_memory_stays_bounded_and_every_record_is_delivered_or_counted() {
        let (mut backlog, batch) = (Backlog::new(7), batch());
        (0..400).for_each(|_| backlog.push(&batch, 1));
        assert!(backlog.bytes <= MOST_BYTES && backlog.is_backed_up());

        let (mut next, mut delivered, mut lost) = (backlog.start(Receipt::default()), 0, 0);
        while let (header @ Header { number: Some(number), .. }, bytes) = backlog.message(next) {
            let (_, rest) = decode::<Header>(&bytes).unwrap();
            delivered += decode::<Batch>(rest).unwrap().0.observations.len() as u64;
            (next, lost) = (number + 1, lost + header.lost);
        }
        assert!(lost > 100_000, "{lost}");
        assert_eq!((delivered + lost, backlog.lost()), (400 * 1001, lost));
    }

    #[test]
    fn only_the_leaders_receipt_for_this_run_lets_batches_go_uncounted() {
        let (mut backlog, batch) = (Backlog::new(7), batch());
        for next in 1..=100 {
            backlog.push(&batch, 0);
            assert!(!backlog.acknowledge(Receipt { run: 7, next, is_written: false }));
            assert!(!backlog.acknowledge(Receipt { run: 8, next, is_written: true }));
            assert!(!backlog.acknowledge(Receipt { run: 7, next: next + 1, is_written: true }));
            assert!(backlog.acknowledge(Receipt { run: 7, next, is_written: true }) && backlog.is_written());
        }
        assert!(backlog.bytes <= MOST_ACKNOWLEDGED_BYTES && backlog.lost() == 0);
    }
}
