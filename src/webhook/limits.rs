//! Every limit of the server. `docs/limits.md` states them for users.
//!
//! JSON nesting is limited to 128 levels by `serde_json`.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// A review holds the old and the new object, and the API server accepts 3 MiB for each.
pub const ADMISSION_BODY: usize = 7 * MIB;
/// The API server converts a whole list in one review.
pub const CONVERSION_BODY: usize = 96 * MIB;
pub const CONVERSION_OBJECTS: usize = 100_000;
pub const HEADER_BYTES: usize = 16 << 10;

/// Memory that a request may use without drawing on [`SHARED_MEMORY`], so that large requests cannot starve usual ones.
pub const OWN_MEMORY: usize = 256 << 10;
/// Memory for the bodies, parsed objects and answers of all requests together.
pub const SHARED_MEMORY: usize = 256 * MIB;

pub const CONNECTIONS: usize = 256;
/// For the TLS handshake and the headers of the first request.
pub const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s: it does not retry a POST that crosses our closing of the connection.
pub const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// For the body and the answer. The API server has given up after 5 s.
pub const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
pub const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);
/// How long shutdown waits for requests in flight.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Errors, and warnings, listed in one answer. The rest are counted.
pub const FINDINGS: usize = 200;
/// Of the warnings in one answer. The API server cuts off what passes 4,096 characters, other webhooks' warnings included.
pub const WARNING_CHARACTERS: usize = 3_500;
