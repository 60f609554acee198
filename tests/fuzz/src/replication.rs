//! One frame for a standby. It is signed here, or it would not get past the signature.

use agent::protocol::{
    Key,
    replication::{Channel, Frame, Operation, Receiver, Side},
};
use serde::{Serialize, Serializer, ser::SerializeTuple};

/// Encodes as just these bytes.
struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

pub fn run(bytes: &[u8]) -> bool {
    let key = Key::new(b"secret", "gateway");
    let [mut holder, mut standby] =
        [Side::Holder, Side::Standby].map(|side| Channel::new(&key, side, [0; 16], [0; 16]));
    assert!(standby.open::<Frame>(bytes).is_err(), "it was never signed");
    let Ok(frame) = standby.open::<Frame>(&holder.seal(&Raw(bytes))) else { return false };
    assert_eq!(standby.open(&holder.seal(&frame)).as_ref(), Ok(&frame));
    let begins = frame.begins_snapshot;
    for operation in Receiver::new(u32::MAX).operations(frame) {
        assert!(!begins || operation != Operation::Sweep(0), "it would keep the replica's own stale connections");
    }
    true
}
