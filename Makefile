PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint manual c-tests fuzz gpu runtime index corpus trees combine conformance loader loader-checks registry ship bench scale bench-torch bench-fetch bench-trees bench-combine tools fixtures lock compiled

demo: $(READY)
	$(BIN)/kpack split "$$($(BIN)/python -m fixtures.wheels build)" -o out --verify

test: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict kpack
	$(BIN)/mypy --strict kpack --platform win32

manual: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 checks/test_docs.py

c-tests: $(READY)
	$(BIN)/pytest -q checks/test_c.py

fuzz: $(READY)
	KPACK_FUZZ_ROUNDS=20000 $(BIN)/pytest -q tests/test_fuzz.py tests/output/test_deflating.py tests/commands/*/test_mutations.py

# The targets below need a package index or `make tools`: see docs/architecture.md.

gpu: $(READY)
	$(BIN)/pytest -q -rs checks/gpu

runtime: $(READY)
	$(BIN)/pytest -q checks/runtime

index: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(addprefix checks/test_,index.py installing.py doctor.py lasting.py histories.py)

corpus: $(READY)
	$(BIN)/pytest -q -s $(addprefix checks/test_,corpus.py installed.py public_index.py)

trees: $(READY) build/hip build/windows-python
	$(BIN)/pytest -q -s checks/test_trees.py checks/real_rocm

combine: $(READY)
	$(BIN)/pytest -q checks/test_combine.py

conformance: $(READY) build/hip build/windows-python
	$(BIN)/pytest -q -rs $(addprefix checks/test_,conformance.py release_tools.py windows.py caps.py)

loader: build/zig
	build/zig/bin/python -m loader.build

loader-checks: $(READY) build/zig
	$(BIN)/pytest -q -s $(addprefix checks/test_,loader.py loader_costs.py moving.py readers.py)

registry: $(READY)
	$(BIN)/pytest -q checks/test_registry.py

ship: $(READY)
	$(BIN)/pytest -q checks/test_ship.py

bench: compiled
	$(BIN)/python -m benchmarks.speed $(WHEELS)

scale: compiled
	$(BIN)/python -m benchmarks.scale

bench-combine: compiled
	$(BIN)/python -m benchmarks.combine

bench-torch: compiled
	$(BIN)/python -m benchmarks.headline

bench-fetch: compiled
	$(BIN)/python -m benchmarks.fetch

bench-trees: compiled
	$(BIN)/python -m benchmarks.trees $(PARTS)

# An installer compiles bytecode; an editable install may have none.
compiled: $(READY)
	$(BIN)/python -m compileall -q kpack

tools:
	apt-get update
	apt-get install -y clang-22 clang-tools-22 lld-22 llvm-22 llvm-22-dev libclang-rt-22-dev patchelf jq strace \
		gcc-aarch64-linux-gnu mingw-w64 qemu-user wine wine64 buildah mmdebstrap

fixtures: $(READY)
	fixtures/build.sh
	$(BIN)/python -m fixtures.project

lock: $(READY)
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --group checks -o requirements-dev.lock

$(READY): pyproject.toml requirements-dev.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -r requirements-dev.lock
	$(BIN)/python -m pip install -q --no-deps --no-build-isolation -e .
	touch $@

build/zig: loader/requirements.txt
	$(PYTHON) -m venv --clear $@
	$@/bin/python -m pip install -q -r $<

build/hip:
	micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge hip-runtime-amd

build/windows-python: | $(READY)
	micromamba create -y -q -p $(CURDIR)/$@ --platform win-64 -c conda-forge python=3.11
	$(BIN)/uv pip install -q --python-platform windows --python-version 3.11 \
		--target $@/Lib/site-packages -r pyproject.toml
