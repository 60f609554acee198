//! Tells a peer's heartbeat from a recorded one.
//!
//! A run of an agent is verified once it echoes a recent stamp of ours. From then on only its later stamps count.

use std::time::{Duration, Instant};

use super::{ANNOUNCEMENTS, Action, Election, Heard, Heartbeat, Progress, Table};

impl Election {
    /// Takes a heartbeat whose signature has been checked.
    pub fn receive(&mut self, heartbeat: Heartbeat, through_router: bool, now: Instant) {
        self.set_time(now);
        if heartbeat.pod == self.config.egress.pod {
            return;
        }
        let echo = heartbeat.echo.filter(|echo| echo.run == self.run);
        let echoed = echo.and_then(|echo| self.started.checked_add(Duration::from_nanos(echo.nanoseconds)));
        let own_echo = echoed.filter(|sent| *sent < self.now);
        let known = self.peers.get(&heartbeat.pod).and_then(|peer| peer.heard.as_ref());
        let same_run = known.filter(|known| known.run() == heartbeat.stamp.run);
        let echoed = match same_run {
            Some(known) => {
                if heartbeat.stamp.nanoseconds <= known.heartbeat.stamp.nanoseconds {
                    return;
                }
                own_echo.max(Some(known.echoed))
            }
            // An earlier run of the same pod has echoed nothing as late as the one that is known.
            None => own_echo
                .filter(|sent| self.now < *sent + self.timers.detection() && known.is_none_or(|it| *sent > it.echoed)),
        };
        let Some(echoed) = echoed else { return self.challenge(&heartbeat, through_router) };
        let acknowledged = if heartbeat.is_answer { None } else { own_echo };
        let acknowledged = acknowledged.max(same_run.map(|it| it.acknowledged)).unwrap_or(self.started);
        self.accept(Heard { at: self.now, heartbeat, echoed, acknowledged }, through_router);
    }

    fn accept(&mut self, heard: Heard, through_router: bool) {
        let (Heartbeat { role, term, recipient_is_current, .. }, timers) = (heard.heartbeat.clone(), self.timers);
        if role.holds() && !self.role.holds() {
            self.held_at = Some(self.now);
            self.vetting.free = heard.heartbeat.announced.iter().copied().collect();
            self.table = if recipient_is_current { Table::Current } else { Table::Behind };
            self.copied_term = if recipient_is_current { term } else { self.copied_term };
        }
        self.term = match (self.role.holds(), role.holds()) {
            (false, _) => self.term.max(term),
            // The latest term must be the holder's, whatever a standby remembers from a time that this replica missed.
            (true, false) if term > self.term => term.saturating_add(1),
            (true, _) => self.term,
        };
        let peer = self.peers.entry(heard.heartbeat.pod.clone()).or_default();
        let before = peer.live(timers, self.now).filter(|it| it.run() == heard.run()).map(|it| it.heartbeat.role);
        if before.is_none() {
            // It may have announced the addresses as its last act before a long pause.
            (peer.progress, self.announcements.0) = (Progress::default(), ANNOUNCEMENTS);
        }
        // A standby falls into step with the holder, whose lease then has the most recent echo.
        let is_in_step = role.holds() && !self.role.holds() && self.next_round <= self.now + timers.interval() / 2;
        if before != Some(role) || is_in_step {
            self.next_round = self.now;
        }
        if through_router {
            peer.through_router_until = Some(self.now + timers.detection());
        }
        (peer.addresses, peer.unverified_claim) = (heard.heartbeat.addresses.clone(), None);
        peer.heard = Some(heard);
    }

    /// Echoes the stamp, so that its sender, if it lives, verifies this replica and echoes it in turn.
    fn challenge(&mut self, theirs: &Heartbeat, through_router: bool) {
        if let Some(peer) = self.peers.get_mut(&theirs.pod).filter(|peer| peer.heard.is_none() && theirs.role.claims())
            && peer.unverified_claim.is_none_or(|(_, stamp)| stamp < theirs.stamp.nanoseconds)
        {
            let until = self.now + self.timers.max(theirs.timers).detection();
            peer.unverified_claim = Some((until, theirs.stamp.nanoseconds));
        }
        if !theirs.is_answer {
            let heartbeat = Box::new(Heartbeat { echo: Some(theirs.stamp), is_answer: true, ..self.heartbeat() });
            self.answers.push(Action::Send { to: theirs.addresses.clone(), heartbeat, through_router });
        }
    }
}
