# `make demo` shows Postern at work, and `make test` checks everything. Both need root on Linux: see docs/lab.md.
.PHONY: test lint unit integration e2e originals upgrade soak packages bench fuzz demo lab-up lab-down build shellcheck python-lint
.NOTPARALLEL:

# A failed test names its cause; a backtrace of the lab would only bury it.
export RUST_LIB_BACKTRACE := 0

LAB := $(or $(CARGO_TARGET_DIR),target)/debug/lab
# Starts a command that needs the lab's programs, which are installed on first use.
TOOLS := POSTERN_TOOLS=$$($(LAB) tools) && export POSTERN_TOOLS &&
# The test targets that plain `cargo test` leaves out, because they need those programs or root.
INTEGRATION := $(filter-out e2e,$(shell awk -F'"' '/^name = / {name = $$2} /^test = false/ {print name}' Cargo.toml))
# The end-to-end suites that start their own servers, and need no lab.
SANDBOXED := cloud_routes exports gateway_node
SCRIPTS := .ci/run $(shell find . -name '*.sh' -not -path './target/*' -not -path './.lab/*' 2>/dev/null)

# make runs a line that names MAKE even under -n, and the one in `test` takes the lab down.
SUBMAKE := $(MAKE)

# Three rounds of each repeated fault, where `make e2e` and `make bench` take ten.
test: export POSTERN_ROUNDS ?= 3
test:
	@MAKE='$(SUBMAKE) --no-print-directory' LAB='$(LAB)' tests/lab/stages.sh

# What needs the lab's programs comes last, because `make test` is still installing them.
lint: shellcheck build
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked $(addprefix --test ,e2e $(INTEGRATION)) -- -D warnings
	@$(SUBMAKE) --no-print-directory python-lint
	$(TOOLS) "$$POSTERN_TOOLS/cargo-deny" --locked check licenses bans sources
	$(TOOLS) "$$POSTERN_TOOLS/helm" lint --strict charts/postern
	$(TOOLS) "$$POSTERN_TOOLS/actionlint" .github/workflows/*.yaml

shellcheck:
	@command -v shellcheck >/dev/null || { apt-get update -qq && apt-get install -qq -y shellcheck; } || { \
		echo "shellcheck is missing, and apt-get could not install it; install your system's package of it." >&2; exit 1; }
	shellcheck $(SCRIPTS)

python-lint: build
	bin=$$($(LAB) python-linters) && "$$bin/ruff" check --no-cache tests && "$$bin/ruff" format --no-cache --check tests \
		&& "$$bin/mypy" --strict --cache-dir=/dev/null tests/lab/assets/openstack

unit:
	cargo test --locked

# The certificates' tests mostly wait for expiry, so they run beside the others, and yield to the agent's BFD timers.
integration: build
	cargo test --locked --no-run $(addprefix --test ,$(INTEGRATION))
	@$(TOOLS) log=$$(mktemp) && { \
		nice cargo test --locked --test certs -- --test-threads=3 >"$$log" 2>&1 & \
		cargo test --locked $(addprefix --test ,$(filter-out certs,$(INTEGRATION))); others=$$?; \
		wait $$!; certs=$$?; cat "$$log"; rm "$$log"; test $$others = 0 && test $$certs = 0; }

# SUITE=name runs one module of tests/e2e. The labs stay up.
# Every test gets a thread, and tests/e2e/turn.rs decides which of them run.
LABS ?= $(if $(SUITE),1,3)
e2e: build
	@test -z "$(SUITE)" || grep -q '^mod $(SUITE);' tests/e2e/main.rs || { \
		echo "There is no suite $(SUITE). These exist:" $$(sed -n 's/^mod \(.*\);/\1/p' tests/e2e/main.rs) >&2; exit 1; }
	$(if $(filter $(SANDBOXED),$(SUITE)),,$(LAB) up --labs $(LABS))
	$(TOOLS) cargo test --locked --test e2e -- --test-threads=512 $(addsuffix ::,$(SUITE))

# Other projects' programs get a network of loopback alone, and a /run of their own: see docs/lab.md.
originals: build
	@test -d "$(POSTERN_ORIGINALS)" || { echo "Set POSTERN_ORIGINALS to a folder of the programs: see docs/lab.md." >&2; exit 1; }
	$(LAB) fetch
	cargo test --locked --test e2e --no-run
	$(TOOLS) POSTERN_ORIGINALS=$(abspath $(POSTERN_ORIGINALS)) unshare --net --mount sh -c \
		'ip link set lo up && mount -t tmpfs tmpfs /run && cargo test --frozen --test e2e -- --ignored originals::$(ONLY)'

# Installs the release of format 1 on a new lab, and upgrades it under traffic.
RELEASED := $(abspath $(dir $(LAB))../released)
upgrade: build lab-down
	mkdir -p $(RELEASED) && git archive a1392a2 | tar -x -C $(RELEASED)
	cd $(RELEASED) && CARGO_TARGET_DIR=target cargo build --locked --bin postern
	$(LAB) up --bare
	$(TOOLS) POSTERN_RELEASED=$(RELEASED) cargo test --locked --test e2e -- --ignored --nocapture resilience::upgrade
	$(LAB) down

# Seeded faults under traffic, with the release build: see docs/lab.md.
soak: export POSTERN_BIN ?= $(abspath $(dir $(LAB))../release/postern)
soak: build lab-down
	cargo build --locked --release --bin postern
	$(LAB) up
	$(TOOLS) cargo test --locked --test e2e -- --ignored --nocapture soak::
	$(LAB) down

# Installs the command as users do: from a git URL, and from Cargo's packages.
packages:
	tests/packages.sh

# KEYS="a b" takes only those measures: see docs/performance.md.
bench: build
	$(TOOLS) POSTERN_LAB=$(abspath $(LAB)) POSTERN_BIN=$(abspath $(dir $(LAB))../release/postern) \
		cargo bench --locked --bench scale

# A failing input is left in target/fuzz: see CONTRIBUTING.md.
TARGETS ?= $(notdir $(wildcard tests/fuzz/seeds/*))
SECONDS_EACH ?= 600
fuzz:
	RUSTC_WORKSPACE_WRAPPER=$(abspath tests/fuzz/instrument.sh) \
		cargo build --locked --example libfuzzer --features fuzz/libfuzzer
	@for name in $(TARGETS); do \
		mkdir -p target/fuzz/corpus/$$name; \
		FUZZ_TARGET=$$name $(dir $(LAB))examples/libfuzzer -max_total_time=$(SECONDS_EACH) -timeout=10 \
			-artifact_prefix=target/fuzz/$$name- target/fuzz/corpus/$$name tests/fuzz/seeds/$$name || exit 1; \
	done

demo: build
	@$(LAB) demo

lab-up: build
	@$(LAB) up

lab-down:
	@test -x $(LAB) || cargo build --locked --bin lab
	@$(LAB) down

# With a test target, dependencies get the features that they have under `cargo test`. So nothing is compiled twice, and
# the binary that the lab installs is the one that the tests find.
build:
	cargo build --locked --bins --test generated

PROFILE ?= release
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE ?= localhost/postern:$(VERSION)
BINARY := $(or $(CARGO_TARGET_DIR),target)/$(PROFILE:dev=debug)/postern
PACKAGE := postern-$(VERSION)-linux-$(shell uname -m)

# An OCI archive, made with no container engine. The lab runs the same image: see docs/install.md.
.PHONY: image dist
image:
	@test "$$(uname)" = Linux || { echo "The image needs a Linux binary. Run this on Linux, or build the Dockerfile." >&2; exit 1; }
	cargo build --locked --bin lab
	cargo build --locked --profile $(PROFILE) --bin postern
	POSTERN_BIN=$(BINARY) $(LAB) image $(IMAGE) dist/image.tar
	@echo "Wrote $(IMAGE) to dist/image.tar"

# A package in dist/: the command, the chart, and the image. See docs/cli.md.
dist: image
	rm -rf dist/$(PACKAGE)
	install -D $(BINARY) dist/$(PACKAGE)/postern
	ln -s postern dist/$(PACKAGE)/kubectl-postern
	tar -czf dist/$(PACKAGE)/chart.tgz -C charts postern
	cp -R dist/image.tar LICENSE docs examples dist/$(PACKAGE)
	tar -czf dist/$(PACKAGE).tar.gz -C dist $(PACKAGE)
	rm -r dist/$(PACKAGE)
	@echo "Wrote dist/$(PACKAGE).tar.gz"
