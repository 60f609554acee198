.PHONY: test lint unit

test: lint unit

lint:
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings

unit:
	cargo test --locked
