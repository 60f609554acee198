//! The control packet on the wire (RFC 5880, section 4.1).

use std::num::{NonZeroU8, NonZeroU32};

const VERSION: u8 = 1;
const LENGTH: u8 = 24;
const POLL: u8 = 0x20;
const FINAL: u8 = 0x10;
const AUTHENTICATED: u8 = 0x04;
const DEMAND: u8 = 0x02;
const MULTIPOINT: u8 = 0x01;

/// A session's state, numbered as on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    AdminDown = 0,
    #[default]
    Down = 1,
    Init = 2,
    Up = 3,
}

/// A control packet. Intervals are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub diagnostic: u8,
    pub state: State,
    pub poll: bool,
    pub is_final: bool,
    pub demand: bool,
    pub multiplier: NonZeroU8,
    pub my_discriminator: NonZeroU32,
    pub your_discriminator: Option<NonZeroU32>,
    pub desired_min_tx: u32,
    pub required_min_rx: u32,
}

/// Why a packet is discarded before any session sees it (section 6.8.6).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the length is wrong")]
    Length,
    #[error("the version is not 1")]
    Version,
    #[error("the detection multiplier is 0")]
    Multiplier,
    #[error("the multipoint bit is set")]
    Multipoint,
    #[error("it is authenticated, and the session is not")]
    Authenticated,
    #[error("My Discriminator is 0")]
    MyDiscriminator,
    #[error("Your Discriminator is 0 in state Init or Up")]
    YourDiscriminator,
}

impl Packet {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let (&[[first, flags, multiplier, length], mine, yours, tx, rx, _echo, ..], _) = bytes.as_chunks::<4>() else {
            return Err(Malformed::Length);
        };
        if first >> 5 != VERSION {
            return Err(Malformed::Version);
        }
        if length < LENGTH || usize::from(length) > bytes.len() {
            return Err(Malformed::Length);
        }
        if flags & MULTIPOINT != 0 {
            return Err(Malformed::Multipoint);
        }
        if flags & AUTHENTICATED != 0 {
            return Err(Malformed::Authenticated);
        }
        let packet = Self {
            diagnostic: first & 0x1f,
            state: [State::AdminDown, State::Down, State::Init, State::Up][usize::from(flags >> 6)],
            poll: flags & POLL != 0,
            is_final: flags & FINAL != 0,
            demand: flags & DEMAND != 0,
            multiplier: NonZeroU8::new(multiplier).ok_or(Malformed::Multiplier)?,
            my_discriminator: NonZeroU32::new(u32::from_be_bytes(mine)).ok_or(Malformed::MyDiscriminator)?,
            your_discriminator: NonZeroU32::new(u32::from_be_bytes(yours)),
            desired_min_tx: u32::from_be_bytes(tx),
            required_min_rx: u32::from_be_bytes(rx),
        };
        if packet.your_discriminator.is_none() && matches!(packet.state, State::Init | State::Up) {
            return Err(Malformed::YourDiscriminator);
        }
        Ok(packet)
    }

    pub fn encode(&self) -> Vec<u8> {
        let flags = [(self.poll, POLL), (self.is_final, FINAL), (self.demand, DEMAND)]
            .into_iter()
            .filter(|(set, _)| *set)
            .fold((self.state as u8) << 6, |flags, (_, bit)| flags | bit);
        [
            [(VERSION << 5) | (self.diagnostic & 0x1f), flags, self.multiplier.get(), LENGTH],
            self.my_discriminator.get().to_be_bytes(),
            self.your_discriminator.map_or(0, NonZeroU32::get).to_be_bytes(),
            self.desired_min_tx.to_be_bytes(),
            self.required_min_rx.to_be_bytes(),
            // No echo packets are wanted.
            [0; 4],
        ]
        .concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UP: [u8; 24] = [0x23, 0xe0, 3, 24, 0, 0, 0, 7, 0, 0, 0, 9, 0, 1, 0x86, 0xa0, 0, 3, 0x0d, 0x40, 0, 0, 0, 0];

    #[test]
    fn fields_are_where_the_rfc_puts_them() {
        let packet = Packet::parse(&UP).unwrap();
        assert_eq!((packet.diagnostic, packet.state, packet.poll, packet.is_final), (3, State::Up, true, false));
        assert_eq!((packet.my_discriminator.get(), packet.your_discriminator.unwrap().get()), (7, 9));
        assert_eq!((packet.multiplier.get(), packet.desired_min_tx, packet.required_min_rx), (3, 100_000, 200_000));
        assert_eq!(packet.encode(), UP);
    }

    #[test]
    fn each_malformation_is_named() {
        for (index, value, reason) in [
            (0, 0x40, Malformed::Version),
            (1, 0xc1, Malformed::Multipoint),
            (1, 0xc4, Malformed::Authenticated),
            (2, 0, Malformed::Multiplier),
            (3, 23, Malformed::Length),
            (3, 25, Malformed::Length),
            (7, 0, Malformed::MyDiscriminator),
            (11, 0, Malformed::YourDiscriminator),
        ] {
            let mut bytes = UP;
            bytes[index] = value;
            assert_eq!(Packet::parse(&bytes), Err(reason));
        }
        assert_eq!(Packet::parse(&UP[..23]), Err(Malformed::Length));
    }

    proptest! {
        #[test]
        fn whatever_parses_survives_a_round_trip(
            edits in prop::collection::vec((0..32usize, any::<u8>()), 0..12),
            length in 16..=32usize,
        ) {
            let mut bytes = UP.to_vec();
            bytes.resize(32, 0);
            for (index, value) in edits {
                bytes[index] = value;
            }
            if let Ok(packet) = Packet::parse(&bytes[..length]) {
                prop_assert_eq!(Packet::parse(&packet.encode()), Ok(packet));
            }
        }
    }
}
