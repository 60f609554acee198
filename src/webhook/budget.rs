//! Bounds the memory that requests hold, one by one and together.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{
    limits::{OWN_MEMORY, SHARED_MEMORY},
    refusal::Refusal,
};

/// The bytes of [`SHARED_MEMORY`] in use.
#[derive(Clone, Default)]
pub(super) struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub(super) fn open(&self) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }
}

/// The memory that one request holds. Dropping it gives the memory back.
pub(super) struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    /// Records that the request now holds `bytes` in all. Lowering a charge never fails.
    pub(super) fn set(&mut self, bytes: usize) -> Result<(), Refusal> {
        let shared = bytes.saturating_sub(OWN_MEMORY);
        if shared > SHARED_MEMORY {
            return Err(Refusal::TooComplex);
        }
        if shared != self.bytes {
            let change = |used: usize| Some(used - self.bytes + shared).filter(|&used| used <= SHARED_MEMORY);
            self.budget.0.fetch_update(Relaxed, Relaxed, change).map_err(|_| Refusal::Busy)?;
            self.bytes = shared;
        }
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.bytes, Relaxed);
    }
}

/// A generous estimate of what `json` takes as a `serde_json::Value`.
///
/// The length alone says little: `{"a":0},` is 8 bytes of text and a B-tree node of over 600.
pub(super) fn parsed_size(json: &[u8]) -> usize {
    // Counting in bytes, a chunk at a time, lets the compiler vectorise the loop.
    let chunk_size = |chunk: &[u8]| {
        let (objects, items) = chunk.iter().fold((0u8, 0u8), |(objects, items), &byte| {
            (objects.wrapping_add(u8::from(byte == b'{')), items.wrapping_add(u8::from(byte == b',' || byte == b'[')))
        });
        chunk.len() + usize::from(objects) * 704 + usize::from(items) * 160
    };
    json.chunks(128).map(chunk_size).sum()
}
