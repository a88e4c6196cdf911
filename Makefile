# Every target sets up what it needs in a local virtual environment.

PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.ready

export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)

CMAKE := cmake -G Ninja -DPython_EXECUTABLE=$(BIN)/python -DRLE_WERROR=ON -DRLE_TESTING=ON
CPP_FILES = $(shell find csrc tests benchmarks examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')

.PHONY: demo test build format lint benchmark clean

demo: build
	$(BIN)/python examples/demo.py

test: build
	$(BIN)/pytest
	$(BIN)/pytest --emulated

benchmark: build
	$(BIN)/python -m benchmarks.runs

# Puts the libraries into rle/, so that the checkout can be imported.
build: $(READY)
	test -f build/dev/build.ninja || $(CMAKE) -B build/dev -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	cmake --build build/dev --parallel $(shell nproc)
	cmake --install build/dev --prefix . > /dev/null

$(READY): pyproject.toml
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=26.3'
	$(BIN)/pip install --quiet '$(TORCH)' --group build --group lint
	$(BIN)/pip install --quiet --no-build-isolation --only-deps '.[demo,test,interop-test,benchmark]'
	touch $@

format: $(READY)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	$(BIN)/clang-format -i $(CPP_FILES)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

# clang-tidy cannot parse CUDA 13, so it reads the kernels as the emulator builds them.
.PHONY: tidy libtorch-example install-check aarch64-check
tidy: build
	$(BIN)/python tools/tidy.py build/dev

libtorch-example: build
	cmake -G Ninja -S examples/libtorch -B build/libtorch \
	  -DTORCH_DIR="$$($(BIN)/python -c 'import torch; print(torch.__path__[0])')" \
	  -DRLE_LIBRARIES="$$($(BIN)/python -c 'import rle; print(*rle.library_paths(), sep=";")')"
	cmake --build build/libtorch
	$(BIN)/python -W ignore examples/libtorch/save_module.py build/libtorch/module.pt
	build/libtorch/run_module build/libtorch/module.pt

install-check:
	PYTHON=$(PYTHON) TORCH='$(TORCH)' tools/install_check.sh

aarch64-check: $(READY)
	tools/aarch64_check.sh $(patsubst %,tests/test_%.py,runs sparse layouts updates capacity)

clean:
	rm -rf build dist rle/*.so *.egg-info
