#!/bin/sh
# The stages of `make test`, which sets MAKE and LAB. It ends with the seconds that each took, also after a failure.
set -eu

times='' running='' began=0 start=$(date +%s) output=$(mktemp)

record() {
    times=$(printf '%s\n%-12s %5d s%s' "$times" "$1" $(($(date +%s) - $2)) "${3:-}")
}

stage() {
    running=$1 began=$(date +%s)
    shift
    # A pipeline has the status of its last command, so a file tells that make passed.
    rm -f "$output.passed"
    { $MAKE "$@" 2>&1 && touch "$output.passed"; } | tee "$output"
    [ -e "$output.passed" ]
    record "$running" "$began"
    running=''
}

keep_logs() {
    first=${POSTERN_LAB_DIR:-.lab}
    for logs in "$first"/logs "$first"/lab*/logs; do
        folder=target/lab-logs${logs#"$first"}
        mkdir -p "${folder%/logs}" && cp "$logs"/* "${folder%/logs}"
    done
    echo "The labs' logs are in target/lab-logs." >&2
}

finish() {
    status=$?
    set +e
    [ -z "$running" ] || record "$running" "$began" ', failed'
    [ "$running" != e2e ] || keep_logs
    [ -z "${has_labs:-}" ] || "$LAB" down
    # An installer that outlived this run would hold the cache's lock.
    wait
    # A failed test's cause is far up in the output.
    [ -z "$running" ] || grep -E -A 4 "panicked at|^Error: " "$output" | cut -c 1-400 | head -n 18
    rm -f "$output" "$output.passed"
    record total "$start"
    echo "$times"
    exit $status
}
trap finish EXIT
trap 'exit 130' INT TERM

# Both installing shellcheck and installing the lab's programs need apt, so they must not overlap.
stage build shellcheck build
# Downloads overlap with the compiler. If one fails, the stage that needs it tries again, and says why.
"$LAB" fetch >/dev/null 2>&1 &
stage lint lint
stage unit unit
# The tests that follow have timers, which an installer must not upset.
wait
stage integration integration
has_labs=yes
stage e2e lab-down e2e
