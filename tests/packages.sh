#!/bin/sh
# Installs the last commit from a git URL, and the work tree from Cargo's packages, and runs both.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$checkout/target}/packages"

cd "$checkout"
cargo package --locked --allow-dirty --no-verify --package 'postern*'
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
    tar -xzf "$crate" -C "$folder"
done

cd "$folder"
cargo install --locked --debug --root git --git "file://$checkout" postern

# The libraries are in no registry, so their unpacked packages stand in for it.
set --
for name in postern-agent postern-ovsdb postern-webhook-certs; do
    set -- "$@" --config "patch.crates-io.$name.path='$(echo "$folder/$name"-[0-9]*)'"
done
cargo install --debug --root packages --path postern-[0-9]* "$@"

for root in git packages; do
    "$root/bin/postern" check --strict "$checkout/examples"
done
