//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<Option<fuzz::Target>> = LazyLock::new(|| fuzz::named(&std::env::var("FUZZ_TARGET").ok()?));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET.expect("FUZZ_TARGET must name a folder of tests/fuzz/seeds")(bytes);
});
