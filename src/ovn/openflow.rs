//! The few messages of OpenFlow 1.3 by which a node's Open vSwitch tells how many packets its drop flows have matched.

use std::{collections::HashMap, ops::RangeInclusive};

pub const HEADER_BYTES: usize = 8;
const VERSION: u8 = 4;
const HELLO: u8 = 0;
const ERROR: u8 = 1;
const MULTIPART_REQUEST: u8 = 18;
const MULTIPART_REPLY: u8 = 19;
const FLOW_STATISTICS: u16 = 1;
const MORE_TO_COME: u64 = 1;
/// Open vSwitch's field `pkt_mark`, with a mask.
const MASKED_MARK: u32 = 0x0001_4308;
/// Where a flow's match begins, after its counts.
const MATCH: usize = 48;

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    let length = u16::try_from(HEADER_BYTES + body.len()).unwrap_or_default();
    [&[VERSION, kind][..], &length.to_be_bytes(), &[0; 4], body].concat()
}

/// A greeting, and the request for every flow that needs this bit of the packet's mark to be clear.
pub fn request(bit: u32) -> Vec<u8> {
    let kind = [&FLOW_STATISTICS.to_be_bytes()[..], &[0; 6]].concat();
    // Any table, port, group and cookie.
    let any = [&[0xff, 0, 0, 0][..], &[0xff; 8], &[0; 20]].concat();
    let mark = [0x0001_0010, MASKED_MARK, 0, 1 << bit].map(u32::to_be_bytes).concat();
    [message(HELLO, &[]), message(MULTIPART_REQUEST, &[kind, any, mark].concat())].concat()
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..at + width)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn size(bytes: &[u8], at: usize) -> Option<usize> {
    number(bytes, at, 2)?.try_into().ok()
}

/// The bytes that follow a header.
pub fn body_length(header: &[u8; HEADER_BYTES]) -> usize {
    size(header, 2).unwrap_or_default().saturating_sub(HEADER_BYTES)
}

/// Each drop flow's packets, by its cookie and its match.
pub type Drops = HashMap<Vec<u8>, u64>;

/// Adds a message's flows that have one of `priorities` and no action. Returns whether more messages are to come.
pub fn read(
    header: &[u8; HEADER_BYTES],
    body: &[u8],
    priorities: &RangeInclusive<u16>,
    drops: &mut Drops,
) -> Result<bool, &'static str> {
    match header[1] {
        ERROR => return Err("Open vSwitch refuses the request; the bridge must allow OpenFlow 1.3"),
        MULTIPART_REPLY => {}
        _ => return Ok(true),
    }
    let mut read = || {
        let mut rest = body.get(8..)?;
        while !rest.is_empty() {
            let flow;
            (flow, rest) = rest.split_at_checked(size(rest, 0).filter(|length| *length > MATCH)?)?;
            let has_actions = flow.len() > MATCH + size(flow, MATCH + 2)?.next_multiple_of(8);
            if !has_actions && priorities.contains(&number(flow, 12, 2)?.try_into().ok()?) {
                drops.insert([&flow[12..14], &flow[24..32], &flow[MATCH..]].concat(), number(flow, 32, 8)?);
            }
        }
        Some(number(body, 2, 2)? & MORE_TO_COME != 0)
    };
    read().ok_or("Open vSwitch's answer is cut short")
}

/// The packets that were dropped between two readings. A flow that was replaced counts from zero again.
pub fn growth(before: &Drops, after: &Drops) -> u64 {
    let grown =
        |(flow, packets): (&Vec<u8>, &u64)| packets.checked_sub(*before.get(flow).unwrap_or(&0)).unwrap_or(*packets);
    after.iter().map(grown).sum()
}
