//! The form of every message between replicas: a version, the message in postcard's encoding, and an HMAC-SHA-256.
//!
//! Bytes after a message's last known field are ignored, so a later release may add fields at the end.

use ring::hmac;
use serde::{Serialize, de::DeserializeOwned};

const VERSION: u8 = 1;
const TAG_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not signed with this gateway's key, or not for this place in a stream")]
    Signature,
    #[error("it is of another version of the protocol")]
    Version,
    #[error("it is malformed")]
    Malformed,
}

#[derive(Clone, Debug)]
pub struct Key(hmac::Key);

impl Key {
    /// `secret` is shared by all agents of a release, and `gateway` is the UID of one gateway.
    pub fn new(secret: &[u8], gateway: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret)).derive(gateway.as_bytes())
    }

    /// A key that signs for one purpose only.
    pub(super) fn derive(&self, purpose: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.0, purpose).as_ref()))
    }

    pub(super) fn seal(&self, message: &impl Serialize) -> Vec<u8> {
        // Only a sequence of unknown length fails to encode, and no message has one.
        self.sign(postcard::to_extend(message, vec![VERSION]).unwrap_or_default())
    }

    /// Signs any bytes, for tests of what follows the check of the signature.
    pub fn sign(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.extend_from_slice(hmac::sign(&self.0, &bytes).as_ref());
        bytes
    }

    pub(super) fn open<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Refusal> {
        let (signed, tag) = bytes.split_last_chunk::<TAG_BYTES>().ok_or(Refusal::Malformed)?;
        hmac::verify(&self.0, signed, tag).map_err(|_| Refusal::Signature)?;
        let [VERSION, message @ ..] = signed else { return Err(Refusal::Version) };
        postcard::from_bytes(message).map_err(|_| Refusal::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_opens_only_whole_and_with_its_own_key() {
        let key = Key::new(b"secret", "one");
        let sealed = key.seal(&(7_u32, "text"));
        assert_eq!(key.open(&sealed), Ok((7_u32, "text".to_owned())));
        for other in [Key::new(b"secret", "two"), Key::new(b"guess", "one"), key.derive(b"purpose")] {
            assert_eq!(other.open::<u32>(&sealed), Err(Refusal::Signature));
        }
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert_eq!(key.open::<u32>(&changed), Err(Refusal::Signature));
        }
        assert_eq!(key.open::<u32>(&sealed[..8]), Err(Refusal::Malformed));
        assert_eq!(key.open::<u32>(&key.sign(vec![VERSION + 1, 7])), Err(Refusal::Version));
    }

    #[test]
    fn a_later_releases_added_field_is_ignored() {
        let key = Key::new(b"secret", "one");
        assert_eq!(key.open(&key.seal(&(7_u32, true))), Ok(7_u32));
    }
}
