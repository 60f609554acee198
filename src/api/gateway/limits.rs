//! The bounds of a gateway's spec, which the CRD and admission share. `docs/admission.md` states them for users.

pub const REPLICAS: u8 = 10;
/// Entries in one list of static addresses.
pub const ADDRESSES: usize = 256;
/// Entries in `egressIPs`. A heartbeat has them all, and must fit into one packet.
pub const EGRESS_ADDRESSES: usize = 32;
/// Source entries.
pub const SOURCES: usize = 1_000;
/// Entries in one source's `except`.
pub const EXCEPTIONS: usize = 16;
/// Subnets and CIDRs of all source entries together.
pub const RANGES: usize = 20_000;
/// Those with `snat: false`, which reach the agent in a pod annotation.
pub const UNTRANSLATED: usize = 4_000;
/// Entries in each list of destinations, which v1 carries in an annotation.
pub const DESTINATIONS: usize = 1_000;
/// Host names among the destinations, which reach the agent in a pod annotation.
pub const NAMES: usize = 128;
/// Entries in the destinations' ports. Each adds to the flows of every policy.
pub const PORTS: usize = 64;
pub const BGP_PEERS: usize = 8;
/// Entries in the addresses of an `EgressPool`.
pub const POOL_ENTRIES: usize = 1_000;
pub const BFD_INTERVAL_MS: u32 = 3_600_000;
pub const PROBE_PERIOD_SECONDS: u32 = 3600;
/// kube-ovn's bound, past which bits a second overflow.
pub const MBPS: u64 = 9_223_372_036_854;
/// The name of a Kubernetes object.
pub const NAME: usize = 253;
/// An entry of a list of static addresses.
pub const ADDRESS_TEXT: usize = 100;
/// The API server's bound on the keys and values of an object's annotations.
pub const ANNOTATION_BYTES: usize = 256 << 10;
