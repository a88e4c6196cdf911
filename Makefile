# Every target sets up what it needs in a local virtual environment.

PYTHON ?= python3
VENV ?= .venv
CLANG ?= clang++
FUZZ_SECONDS ?= 30
TORCH ?= torch==2.13.0
BENCHMARKS ?= runs calls stalls layouts scaling views small_jobs model_code coco coco_ap compression levels saved_tensors
BIN := $(abspath $(VENV))/bin
# Stamps: for the packages that building needs, the demo, the tests, and all other targets.
BASE := $(VENV)/.base
DEMO := $(VENV)/.demo
READY := $(VENV)/.ready
TOOLS := $(VENV)/.tools

CALLER_PATH := $(PATH)
export PATH := $(BIN):$(PATH)
override PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
export PYTHONPATH
# Ninja cannot use the job server that a parallel make would offer it.
unexport MAKEFLAGS

CMAKE := cmake -G Ninja -DPython_EXECUTABLE=$(BIN)/python -DRLE_WERROR=ON -DRLE_TESTING=ON
CPP_FILES = $(shell find csrc tests benchmarks examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')
FAMILIES = $(sort $(patsubst tests/%/,%,$(dir $(wildcard tests/*/test_*.py))))

# The processes share the cores and the GPU, so idle threads must not spin, nor JAX reserve memory.
PYTEST := OMP_WAIT_POLICY=passive XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest -q
# Runs the tests natively and emulated at the same time. Each run prints its output as it ends.
RUN_TESTS := $(MAKE) --no-print-directory --jobs=2 --output-sync tests-native tests-emulated

.PHONY: demo test quick tests-native tests-emulated tests-launches
.PHONY: fuzz configure library build format lint docs benchmark clean

demo: library $(DEMO)
	$(BIN)/python examples/demo.py

test: build check-instruction-sets
	$(RUN_TESTS) tests-launches

# One folder of tests. nvcc does not run, so a GPU would test stale kernels.
quick: library $(READY)
	$(if $(filter $(FAMILIES),$(FAMILY)),,$(error FAMILY must be one of: $(FAMILIES)))
	cmake --build build/dev --parallel $(shell nproc) --target tests/native/all
	cmake --install build/dev --prefix . --component tests > /dev/null
	$(RUN_TESTS) TESTS="-m 'not gpu_only' $(addprefix tests/,$(FAMILY))"

tests-native:
	$(PYTEST) --numprocesses=logical --maxprocesses=4 --dist=worksteal $(TESTS)

tests-emulated:
	$(PYTEST) --emulated $(or $(EMULATED_TESTS),$(TESTS))

tests-launches:
	$(PYTEST) --emulated --require-kernels tests/common/test_every_kernel.py

.PHONY: check-instruction-sets
check-instruction-sets: build
	cmake --build build/dev --target check_instruction_sets

# Needs clang and libFuzzer (Debian: clang and libclang-rt-dev). Findings stay in build/fuzz.
fuzz: $(READY)
	cmake -G Ninja -S tests/native/fuzz -B build/fuzz -DCMAKE_CXX_COMPILER=$(CLANG)
	cmake --build build/fuzz --parallel $(shell nproc)
	cd build/fuzz && for name in $(basename $(notdir $(wildcard tests/native/fuzz/*.cpp))); do \
	  mkdir -p corpus/$$name && \
	  ./fuzz_$$name corpus/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=20 -verbosity=0 \
	    -print_funcs=0 -print_final_stats=1 || exit 1; \
	done

benchmark: build $(TOOLS)
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit 1; done

# The checks of the CUDA kernels, which docs/gpu.md describes.
.PHONY: sanitize check-kernels check-cuda-load gpu-check gpu-benchmark gpu-check-rehearsal
.PHONY: gpu-tune gpu-tune-rehearsal
CUDA_TORCH ?= torch==2.14.1
CUDA_PYTHON ?= .venv-cuda/bin/python
OUT ?= results/gpu-check
GPU_CHECK = tools.gpu_check '$(OUT)' $(if $(LOG2_SIZE),--log2-size=$(LOG2_SIZE))

sanitize: $(READY)
	$(BIN)/python -m tools.sanitize $(TESTS)

check-kernels: build
	$(BIN)/python -m tools.check_kernels rle/librle_cuda.so

check-cuda-load: build $(if $(filter file,$(origin CUDA_PYTHON)),.venv-cuda/.ready)
	LD_BIND_NOW=1 $(CUDA_PYTHON) -m tools.check_cuda_load

.venv-cuda/.ready:
	PATH='$(CALLER_PATH)' $(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/pip install --quiet '$(CUDA_TORCH)' numpy
	touch $@

# Loads weights through vLLM's own model classes on the CPU. It takes 7 GB of packages.
.PHONY: vllm-check
vllm-check: library .venv-vllm/.ready
	.venv-vllm/bin/pytest -q tests/sync/vllm_check.py

.venv-vllm/.ready: pyproject.toml
	PATH='$(CALLER_PATH)' $(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/pip install --quiet 'pip>=26.3'
	.venv-vllm/bin/pip install --quiet --no-compile '$(CUDA_TORCH)' torchvision --group vllm
	.venv-vllm/bin/pip install --quiet --no-compile --no-deps vllm==0.36.0
	touch $@

# These three use the caller's Python, and install nothing.
gpu-check:
	@PATH='$(CALLER_PATH)' $(PYTHON) -m $(GPU_CHECK)

gpu-benchmark:
	@PATH='$(CALLER_PATH)' $(PYTHON) -m $(GPU_CHECK) --skip tests

gpu-tune:
	@PATH='$(CALLER_PATH)' $(PYTHON) -m tools.gpu_tune '$(OUT)' $(CONSTANTS)

gpu-tune-rehearsal: $(READY)
	$(BIN)/python -m tools.gpu_tune --rehearse '$(OUT)' $(CONSTANTS)

gpu-check-rehearsal: $(TOOLS)
	$(BIN)/python -m $(GPU_CHECK) --rehearse

# Without a GPU the kernels only have to compile, so one architecture will do, unoptimized.
# check-kernels reads that architecture's optimized code.
DRAFT := OFF
ifeq ($(origin TORCH_CUDA_ARCH_LIST)$(shell command -v nvidia-smi),undefined)
configure: export TORCH_CUDA_ARCH_LIST := 9.0+PTX
DRAFT := $(if $(filter check-kernels,$(MAKECMDGOALS)),OFF,ON)
endif

# Runs every time, so that a change of these settings or of RLE_CUDA takes effect.
configure: $(BASE)
	$(CMAKE) -B build/dev -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DRLE_CUDA_DRAFT=$(DRAFT)

# Puts what this machine can run into rle/, so that the checkout can be imported. `quick` leaves out
# the CUDA kernels even beside a GPU.
RUNS_CUDA = $(if $(filter quick,$(MAKECMDGOALS)),,$(shell command -v nvidia-smi))
library: configure
	cmake --build build/dev --parallel $(shell nproc) --target $(if $(RUNS_CUDA),libraries,_native)
	cmake --install build/dev --prefix . --component Unspecified > /dev/null
	$(if $(RUNS_CUDA),cmake --install build/dev --prefix . --component cuda > /dev/null)

# Everything, with the emulator.
build: configure $(READY)
	cmake --build build/dev --parallel $(shell nproc)
	cmake --install build/dev --prefix . > /dev/null

# pip compiles bytecode on one core, and for the packages' own tests too, so compileall does it.
# As with pip, a file that does not compile is no error.
INSTALL := $(BIN)/pip install --quiet --no-compile
COMPILE_BYTECODE := cd $(VENV)/lib && \
  $(BIN)/python -m compileall -qq -j0 -x '/(tests?|testing/_internal)/' . || true

$(BASE): pyproject.toml
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=26.3'
	$(INSTALL) '$(TORCH)' --group build
	touch $@

# Python compiles the few modules that the demo imports by itself.
$(DEMO): $(BASE)
	$(INSTALL) --no-build-isolation --only-deps '.[demo]'
	touch $@

# Two oracles come without their dependencies: lvis wants OpenCV only to draw, and torchvision would
# replace torch. tests/support/vision.py says why that one has a folder of its own.
$(READY): $(BASE)
	$(INSTALL) --no-build-isolation --only-deps '.[test,interop-test]'
	$(INSTALL) --no-deps lvis==0.5.3
	$(INSTALL) --no-deps --upgrade --target $(VENV)/torchvision torchvision==0.29.1
	$(COMPILE_BYTECODE)
	touch $@

$(TOOLS): $(READY) $(DEMO)
	$(INSTALL) --group lint --group docs
	$(INSTALL) --no-build-isolation --only-deps '.[benchmark]'
	$(COMPILE_BYTECODE)
	touch $@

format: $(TOOLS)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	$(BIN)/clang-format -i $(CPP_FILES)

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

# The manual as a site, in build/site. It reads the sources, and so needs no build.
docs: $(TOOLS)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# clang-tidy cannot parse CUDA 13, so it reads the kernels as the emulator builds them.
.PHONY: tidy check-all libtorch-example install-check wheel aarch64-check aarch64-instructions
tidy: build $(TOOLS)
	$(BIN)/python tools/tidy.py build/dev $(TIDY_BASE)

# .ci/run, for every chip and with clang-tidy on every file.
check-all:
	PATH='$(CALLER_PATH)' TORCH_CUDA_ARCH_LIST=All TIDY_BASE= EMULATED_TESTS=tests .ci/run

libtorch-example: build
	cmake -G Ninja -S examples/libtorch -B build/libtorch \
	  -DTORCH_DIR="$$($(BIN)/python -c 'import torch; print(torch.__path__[0])')" \
	  -DRLE_LIBRARIES="$$($(BIN)/python -c 'import rle; print(*rle.library_paths(), sep=";")')"
	cmake --build build/libtorch
	$(BIN)/python -W ignore examples/libtorch/save_module.py build/libtorch/module.pt
	build/libtorch/run_module build/libtorch/module.pt

# With the caller's PATH, since the CMake in .venv would hide faults with the system's.
WAYS ?= readme sdist git make
install-check:
	PATH='$(CALLER_PATH)' PYTHON=$(PYTHON) TORCH='$(TORCH)' tools/install_check.sh $(WAYS)

# A manylinux wheel for $(PYTHON), with the CUDA kernels.
wheel:
	PATH='$(CALLER_PATH)' PYTHON=$(PYTHON) TORCH='$(TORCH)' tools/wheel.sh

AARCH64_TESTS := runs sparse layouts batches updates direct_calls bools golden_blobs blobs deltas \
  level1 damaged_chunks coco_codec topk encode_topk ragged slices reduce
aarch64-check: $(READY)
	tools/aarch64_check.sh $(or $(TESTS),$(foreach name,$(AARCH64_TESTS),tests/*/test_$(name).py))

aarch64-instructions: build
	tools/aarch64_check.sh --build count_instructions
	$(BIN)/python -m benchmarks.instructions build/aarch64/build/count_instructions

clean:
	rm -rf build dist rle/*.so tests/native/built *.egg-info
