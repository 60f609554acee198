//! What the caches of gateways' and of Networks' rows have in common.

use ovsdb::Replica;

/// The part of the database that one module follows.
pub trait Cache: Replica {
    /// The OVSDB lock that a writer of these rows must hold.
    const LOCK: &'static str;
    type Changes;

    /// What changed since the last call, this client's own commits included.
    fn take_changes(&self) -> Self::Changes;
}
