//! Signs each message for its place in one stream, so that none can be replayed, reordered or left out.

use serde::{Serialize, de::DeserializeOwned};

use crate::protocol::{Key, Refusal};

/// No frame is longer.
pub const MOST_BYTES: usize = 1 << 20;

/// Each side opens a stream with one, drawn at random.
pub type Nonce = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Holder,
    Standby,
}

#[derive(Clone, Debug)]
pub struct Channel {
    /// The keys of the next message in each direction.
    sending: Key,
    receiving: Key,
}

impl Channel {
    pub fn new(key: &Key, side: Side, own: Nonce, theirs: Nonce) -> Self {
        let (holder, standby) = if side == Side::Holder { (own, theirs) } else { (theirs, own) };
        let stream = key.derive(&[b"replication".as_slice(), &holder, &standby].concat());
        let (frames, answers) = (stream.derive(b"frames"), stream.derive(b"answers"));
        let (sending, receiving) = if side == Side::Holder { (frames, answers) } else { (answers, frames) };
        Self { sending, receiving }
    }

    pub fn seal(&mut self, message: &impl Serialize) -> Vec<u8> {
        let next = self.sending.derive(b"next");
        std::mem::replace(&mut self.sending, next).seal(message)
    }

    pub fn open<T: DeserializeOwned>(&mut self, bytes: &[u8]) -> Result<T, Refusal> {
        let message = self.receiving.open(bytes)?;
        self.receiving = self.receiving.derive(b"next");
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_opens_once_in_its_turn_at_the_other_end_of_its_own_stream() {
        let key = Key::new(b"secret", "gateway");
        let mut holder = Channel::new(&key, Side::Holder, [1; 16], [2; 16]);
        let standby = |nonce| Channel::new(&key, Side::Standby, [nonce; 16], [1; 16]);
        let (first, second) = (holder.seal(&1_u8), holder.seal(&2_u8));

        assert_eq!(standby(3).open::<u8>(&first), Err(Refusal::Signature), "a later stream");
        assert_eq!(holder.open::<u8>(&first), Err(Refusal::Signature), "sent back");
        let mut standby = standby(2);
        assert_eq!(standby.open::<u8>(&second), Err(Refusal::Signature), "out of turn");
        assert_eq!(standby.open(&first), Ok(1_u8));
        assert_eq!(standby.open::<u8>(&first), Err(Refusal::Signature), "replayed");
        assert_eq!(standby.open(&second), Ok(2_u8));
    }
}
