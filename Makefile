# `make test` runs every kind of test that needs no GPU, sampled to fit 30 minutes on two cores.
# `make test-long` runs the rest. Each part below is a target of its own.

CARGO ?= cargo
export PATH := $(CURDIR)/build/tools/bin:$(PATH)

.NOTPARALLEL:
.PHONY: test test-long tools lint test-rust

test: tools lint test-rust

test-long: tools

tools:
	scripts/install-test-tools

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --workspace --no-deps
	ruff check .

test-rust:
	$(CARGO) test --locked --workspace
