# `make install PREFIX=DIR [FEATURES="ro gda hip"]` builds and installs oxshmem.
# `make test` needs only Rust and a C++ compiler, and takes under 12 minutes on two cores.
# `make test-ci` installs its own tools, and runs the other short tests that need no GPU.
# `make test-gpu [PREBUILT=DIR] [PARTS=…]` runs the tests on a GPU, from what `make gpu-tests` builds.
# `make test-long` runs the rest. Each part below is a target of its own.

CARGO ?= cargo
PREFIX ?= /usr/local
TARGET = $(or $(CARGO_TARGET_DIR),target)
SCRIPTS = scripts/import-cycles scripts/interface scripts/mutants
PYTHON = build/python/bin/python
# There are two builds, which share every external crate. The models and Python have their own.
PACKAGES = --locked --workspace --exclude oxshmem-models --exclude oxshmem-python
# This one needs no MPI, libibverbs, CMake or libclang.
DEFAULT_BACKENDS = $(PACKAGES) --exclude oxshmem-gda
# Scripts repeat these flags, so that all parts of `test-ci` and `test-long` share one build.
EVERY_BACKEND = $(PACKAGES) --features ro,gda,hip
# The command and the C library have one name in both builds, so a part that uses them first runs
# Cargo, which puts the right ones there.
TEST = $(CARGO) test $(EVERY_BACKEND)
export PATH := $(CURDIR)/build/tools/bin:$(PATH)

.NOTPARALLEL:
.PHONY: install test test-ci test-gpu gpu-tests test-long tools lint test-rust-ci
.PHONY: loom mutants test-vendors test-install test-ordering test-matrix bitcode
.PHONY: test-ro test-ro-long bench-ro test-gda test-gda-long test-scale test-verbs test-bare
.PHONY: doc installed test-manual test-manual-long test-interface record-interface
.PHONY: test-default test-python test-python-long test-peers bench-cpu bench-gpu plots
.PHONY: test-check test-workloads test-failures soak fuzz test-asan

test:
	$(CARGO) test $(DEFAULT_BACKENDS) --no-fail-fast

# `installed` comes before `test-python`, whose build overwrites the C library and forces a relink.
test-ci: tools lint test-rust-ci loom test-ro test-gda test-vendors test-peers installed test-python
test-ci: test-manual test-interface

gpu-tests:
	scripts/gpu-tests-build build/gpu

test-gpu: $(if $(PREBUILT),,gpu-tests)
	scripts/test-gpu '$(or $(PREBUILT),build/gpu)' $(PARTS)

test-long: tools test-default mutants test-python-long test-install test-ordering test-matrix test-ro-long test-gda-long test-scale test-verbs test-bare
test-long: test-manual-long test-check test-workloads test-failures soak fuzz test-asan

tools:
	scripts/install-test-tools

doc:
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --workspace --no-deps

lint: doc
	$(CARGO) fmt --all --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(UNDER_LOOM) clippy $(MODELS) --tests -- -D warnings
	scripts/import-cycles
	ruff check . $(SCRIPTS)
	$(PYTHON) -m mypy
	$(PYTHON) -m mypy --strict --scripts-are-modules $(SCRIPTS)

# The Rust tests that need a tool or a backend that `make test` lacks. The runner chooses them.
test-rust-ci:
	$(TEST) --tests --no-fail-fast --config "target.'cfg(unix)'.runner = ['$(CURDIR)/scripts/ci-tests']"
	$(TEST) --bench host

# What a user gets with no feature turned on.
test-default: test
	$(CARGO) test $(DEFAULT_BACKENDS) --tests -- --ignored ci_ a_static_executable
	$(CARGO) run --locked --release --example jacobi

# Explores the ordering code's schedules, and then shows that each ordering in it is needed.
UNDER_LOOM = RUSTFLAGS='--cfg loom' $(CARGO)
MODELS = --locked --profile loom -p oxshmem-models
REPORTS = $(CURDIR)/build/models

loom:
	rm -rf '$(REPORTS)' && mkdir -p '$(REPORTS)'
	OXSHMEM_MODEL_REPORTS='$(REPORTS)' $(UNDER_LOOM) test $(MODELS)

mutants: loom
	$(UNDER_LOOM) test $(MODELS) --config "target.'cfg(loom)'.runner = ['$(CURDIR)/scripts/mutants']" -- '$(REPORTS)'

# Compiles with NVIDIA's and AMD's compilers, which need no GPU. Only the tests get CUDA_HOME: if
# cargo saw it, it would build cudarc and all above it again.
test-vendors:
	$(TEST) --tests --config "target.'cfg(unix)'.runner = ['env', 'CUDA_HOME=$(CURDIR)/build/cuda']" \
		-- --ignored vendor_

INSTALL_PYTHON = MATURIN_PEP517_ARGS='--profile dev --features ro,gda' \
	$(PYTHON) -m pip install -q --force-reinstall --root-user-action ignore . && \
	$(PYTHON) -m pip install -q --force-reinstall --no-deps --root-user-action ignore python/deep_ep

test-python:
	$(INSTALL_PYTHON)
	$(PYTHON) -m pytest

test-python-long:
	$(INSTALL_PYTHON)
	$(PYTHON) -m pytest -s -m long

# The debug build as an installed folder, beside the Python package that `test-python` installs.
INSTALLED = build/installed
MANUAL = PATH='$(CURDIR)/$(INSTALLED)/bin:$(CURDIR)/build/python/bin':"$$PATH" $(PYTHON) -m pytest tests/manual
INTERFACE = $(PYTHON) scripts/interface $(INSTALLED) $(TARGET)/doc/oxshmem

installed:
	$(TEST) --no-run
	scripts/install $(INSTALLED) $(TARGET)/debug/oxshmem $(TARGET)/debug/deps

test-manual: installed
	$(MANUAL)

test-manual-long: installed
	$(MANUAL) -m long

# No name that users rely on is gone, and each new one is recorded.
test-interface: installed doc
	$(INTERFACE)

record-interface: installed doc
	$(INSTALL_PYTHON)
	$(INTERFACE) --record

# Every example on every backend with 1 to 8 PEs, and then what tracing costs.
test-workloads:
	tests/workloads
	$(CARGO) bench --locked --bench trace

test-install:
	$(TEST) --test install -- --ignored make_install
	tests/install/routes

# The README's example and `make test`, as an ordinary user on a system that has nothing else.
test-bare:
	rm -rf --one-file-system build/bare && mkdir -p build
	tests/install/bare-debian build/bare

test-ordering:
	LITMUS_ROUNDS=50000 SEEDS_TIMES=20 $(TEST) --test ordering
	SEEDS_TIMES=20 $(TEST) --test algorithms -- --include-ignored --nocapture

test-check:
	$(CARGO) build $(EVERY_BACKEND) --examples
	$(TEST) --test install -- --ignored --nocapture --test-threads 1 check::

test-matrix:
	$(TEST) --test command -- --ignored --test-threads 1 the_whole_matrix

# 29 kills on each of seven set-ups, every limit on descriptors, and every way to start each backend.
test-failures:
	KILLS=29 DESCRIPTOR_STEP=1 $(TEST) --test failures -- --test-threads 1 --show-output kills:: limits::
	$(TEST) --test header -- --ignored every_way::

# All backends side by side.
soak:
	SOAK_SECONDS=600 $(TEST) --test failures -- --test-threads 7 --nocapture soak::

fuzz:
	$(TEST) --no-run
	fuzz/run $(TARGET)/debug/oxshmem

test-asan:
	scripts/test-asan

test-ro:
	tests/ro/run short

test-ro-long:
	tests/ro/run long

# Builds a third party's Python package against oshcc.
test-peers:
	$(TEST) --test install -- --ignored peer_

# Beside Open MPI's OpenSHMEM, and beside NVSHMEM and PyTorch.
bench-cpu:
	$(MAKE) install PREFIX='$(CURDIR)/build/bench'
	benches/cpu/run '$(CURDIR)/build/bench' targets sweep scale

bench-gpu:
	$(CARGO) build --locked --release -p oxshmem-capi --features ro
	benches/gpu/run --library '$(TARGET)/release/liboxshmem_capi.a'

plots:
	$(PYTHON) benches/plot.py

# Reverse offload beside bare MPI: over shared memory, and then Open MPI's TCP.
bench-ro:
	OMPI_MCA_osc=rdma,pt2pt $(CARGO) bench --locked --features ro --bench ro
	OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_osc=pt2pt \
		$(CARGO) bench --locked --features ro --bench ro

# The RDMA backend: on the software mlx5, and through the real libibverbs on Soft-RoCE.
VERIFY_ON_MODEL = ROCSHMEM_GDA_PROVIDER=mlx5-model ROCSHMEM_DISABLE_MIXED_IPC=1 \
	$(TARGET)/debug/oxshmem verify --backend gda

test-gda:
	$(TEST) --no-run
	$(VERIFY_ON_MODEL) --tier quick
	scripts/test-verbs quick

test-gda-long:
	$(TEST) --test ordering gda_model
	$(VERIFY_ON_MODEL) --tier extended
	$(VERIFY_ON_MODEL) --tier extended -n 16 --timeout 900
	for capability in ordered-writes mapped-doorbell relaxed-ordering in-order-placement; do \
		OXSHMEM_WITHOUT=$$capability OXSHMEM_GDA_SERVICE_LEVEL=1 $(VERIFY_ON_MODEL) --tier extended || exit; \
	done

# What start-up sends, and what a PE pins, with 8, 64 and 512 PEs.
test-scale:
	$(TEST) --test gda -- --include-ignored --nocapture --test-threads 1 scale::

test-verbs: tools
	scripts/test-verbs all
	$(TEST) --test install -- --ignored soft_roce

install: BUILT = $(TARGET)/release
install:
	$(CARGO) build --locked --release -p oxshmem-cli -p oxshmem-capi --features '$(FEATURES)'
	scripts/install "$(DESTDIR)$(PREFIX:~/%=$(HOME)/%)" '$(BUILT)/oxshmem' '$(BUILT)'

# The kernels' calls as LLVM bitcode with C names, for compilers such as Triton.
CLANG ?= $(firstword $(shell which clang-19) clang)
GPUS ?= gfx90a gfx942 sm_90
BITCODE_DIR ?= build/bitcode
BITCODE = $(CLANG) -std=c++17 -O2 -Wall -Wextra -Werror -Iinclude --cuda-device-only -nogpuinc \
	-nogpulib -fgpu-rdc -emit-llvm
BITCODE_INPUTS = crates/capi/bitcode.cpp $(shell find include -type f)

bitcode: $(GPUS:%=$(BITCODE_DIR)/liboxshmem_%.bc)

$(BITCODE_DIR)/liboxshmem_gfx%.bc: $(BITCODE_INPUTS)
	mkdir -p $(@D)
	$(BITCODE) -x hip --offload-arch=gfx$* -c $< -o $@

# clang records a setting for denormals that the code never reads. Triton records the opposite, and
# LLVM refuses to link modules that disagree, so the record is renamed.
#
# Under Triton's 32-bit local pointers, LLVM fails an assertion on a function that takes a struct by
# value. Each such function gets a copy of its attributes that says to inline it, so none is left.
$(BITCODE_DIR)/liboxshmem_sm_%.bc: $(BITCODE_INPUTS)
	mkdir -p $(@D)
	$(BITCODE) -x cuda --offload-arch=sm_$* --cuda-feature=+ptx80 -Wno-unknown-cuda-version \
		-S $< -o $@.ll
	sed -i -e 's/!"nvvm-reflect-ftz"/!"oxshmem-unused-ftz"/' -e '/^define .* byval(/s/ #/ #900/' \
		-e '/^attributes #/{p; s/#/#900/; s/ noinline//; s/{/{ alwaysinline/}' $@.ll
	$(CLANG) --target=nvptx64-nvidia-cuda -march=sm_$* -nogpulib -Wno-unknown-cuda-version \
		-Xclang -disable-llvm-passes -emit-llvm -c $@.ll -o $@
	rm $@.ll
