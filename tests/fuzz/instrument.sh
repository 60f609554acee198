#!/bin/sh
# Cargo runs rustc through this for the workspace's crates alone, so that coverage counts only our code.
exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Copt-level=1 -Cdebug-assertions -Coverflow-checks
