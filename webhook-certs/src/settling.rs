//! The wait between writing a CA into the bundles and serving under it. Each API server learns of a bundle through
//! a watch of its own, and nothing says when all have.

use std::time::{Duration, Instant};

use crate::certificate::Certificate;

#[derive(Default)]
pub(crate) struct Settling(Option<(Vec<Certificate>, Instant)>);

impl Settling {
    /// Notes that every bundle holds `authorities`, and returns what is left of `wait` since that was first so.
    pub(crate) fn remaining(&mut self, authorities: &[Certificate], wait: Duration, now: Instant) -> Option<Duration> {
        self.0.take_if(|(known, _)| known != authorities);
        let (_, since) = self.0.get_or_insert_with(|| (authorities.to_vec(), now));
        Some(wait.saturating_sub(now - *since)).filter(|left| !left.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::authority::Authority;

    #[test]
    fn the_wait_starts_again_for_another_ca() {
        let (wait, start, mut settling) = (Duration::from_secs(10), Instant::now(), Settling::default());
        let [first, second] = [(); 2].map(|()| [Authority::generate(wait, SystemTime::now()).unwrap().certificate]);
        assert_eq!(settling.remaining(&first, wait, start), Some(wait));
        assert_eq!(settling.remaining(&first, wait, start + wait / 2), Some(wait / 2));
        assert_eq!(settling.remaining(&first, wait, start + wait), None);
        assert_eq!(settling.remaining(&second, wait, start + wait), Some(wait));
    }
}
