//! Gives each source address one of several exits, so that an exit's coming or going moves only its own share.
//!
//! Addresses fall into 256 buckets by their last byte, which OVN and nftables can match, and each bucket goes to the exit
//! that scores highest for it (rendezvous hashing). An exit is an egress address, or a replica's external one, so that a
//! successor which takes over a static address takes over its sources. Changing the score would move connections at an
//! upgrade.

use std::net::IpAddr;

/// The one of `exits` that serves `bucket`.
pub fn winner(bucket: u8, exits: impl IntoIterator<Item = IpAddr>) -> Option<IpAddr> {
    exits.into_iter().max_by_key(|exit| score(bucket, *exit))
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "both halves are used")]
fn score(bucket: u8, exit: IpAddr) -> u64 {
    let bits = bits(exit);
    mix(mix(mix((bits >> 64) as u64) ^ bits as u64) ^ u64::from(bucket))
}

/// One step of the `SplitMix64` generator.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fourth_replica_takes_about_a_quarter_and_nothing_else_moves() {
        for first in 2..=250 {
            let exits = |count: u8| (first..first + count).map(|last| IpAddr::from([198, 51, 100, last]));
            let moved: Vec<_> = (0..=255).filter(|b| winner(*b, exits(3)) != winner(*b, exits(4))).collect();
            assert!(moved.iter().all(|bucket| winner(*bucket, exits(4)) == exits(4).next_back()));
            assert!((39..=89).contains(&moved.len()), "{} of 256 moved, from .{first}", moved.len());
        }
    }

    #[test]
    fn the_assignment_is_the_same_in_every_release() {
        let exits = [10, 11, 12].map(|last| IpAddr::from([198, 51, 100, last]));
        let winners: Vec<IpAddr> = (0..8).filter_map(|b| winner(b, exits)).collect();
        assert_eq!(winners, [2, 1, 1, 0, 1, 2, 0, 1].map(|index| exits[index]));
    }
}
