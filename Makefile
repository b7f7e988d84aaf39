# Each target installs what it lacks, and says so. docs/development.md describes them.

PRESET ?= release
VENV ?= .venv
JOBS ?= $(shell nproc)
BUILD := build$(if $(filter-out release,$(PRESET)),/$(PRESET))
PYTHON := $(VENV)/bin/python
export TEGULA_BUILD := $(abspath $(BUILD))

BUILD_PACKAGES := g++ cmake ninja-build ccache mold llvm-19-dev libonnx-dev libprotobuf-dev protobuf-compiler \
  libcli11-dev libfmt-dev nlohmann-json3-dev libtomlplusplus-dev libcpuinfo-dev libzstd-dev zlib1g-dev \
  libgtest-dev libgmock-dev ocl-icd-opencl-dev opencl-clhpp-headers libstb-dev
TEST_PACKAGES := binutils-aarch64-linux-gnu qemu-user pocl-opencl-icd
LINT_PACKAGES := clang-format-19 clang-tidy-19
CXX_FILES = $(shell find bench examples include src tests -name '*.cpp' -o -name '*.hpp')

.PHONY: build test demo bench models fuzz fuzz-readers races gpu-bundle lint format configure lint-tools
.NOTPARALLEL:

build: configure
	cmake --build $(BUILD) --target tegula_command

test: configure $(VENV)/installed
	@scripts/install-packages $(TEST_PACKAGES)
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	$(PYTHON) -m pytest -q --numprocesses $(JOBS)

demo: build $(VENV)/installed
	cmake --build $(BUILD) --target 01_linear
	$(BUILD)/bin/01_linear
	$(PYTHON) examples/demo.py

bench: build $(VENV)/installed
	@scripts/install-packages pocl-opencl-icd
	$(PYTHON) bench/run.py $(ARGS)

models: build $(VENV)/installed
	$(PYTHON) bench/real_models.py $(ARGS)

fuzz: ARGS ?= --seconds 600 --seed $(shell date +%s)
fuzz: configure
	cmake --build $(BUILD) --target tegula-fuzz
	TEGULA_VERIFY=1 $(BUILD)/bin/tegula-fuzz $(ARGS)

fuzz-readers: ARGS ?= 300
fuzz-readers: $(VENV)/installed
	$(MAKE) configure PRESET=release
	@scripts/install-packages clang-19 libclang-rt-19-dev $(TEST_PACKAGES)
	cmake --build build --target tegula_command tegula_archive run_ir tegula-fuzz
	cmake --preset libfuzzer --log-level=WARNING
	cmake --build build/libfuzzer
	scripts/fuzz-readers $(PYTHON) $(ARGS)

races:
	$(MAKE) configure PRESET=threads
	cmake --build build/threads --target thread_tests
	ctest --test-dir build/threads --output-on-failure --no-tests=error -R thread_tests

gpu-bundle: configure
	@scripts/install-packages xz-utils
	cmake --build $(BUILD)
	scripts/gpu-bundle $(BUILD)

lint: configure lint-tools
	@echo clang-format-19 --dry-run --Werror
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	cmake --build $(BUILD) --target tidy -- -k 0

format: lint-tools
	@clang-format-19 -i $(CXX_FILES)
	$(PYTHON) -m ruff check --select I --fix
	$(PYTHON) -m ruff format

configure:
	@scripts/install-packages $(BUILD_PACKAGES)
	cmake --preset $(PRESET) --log-level=WARNING

lint-tools: $(VENV)/installed
	@scripts/install-packages $(LINT_PACKAGES)

$(VENV)/installed: requirements.txt
	@scripts/install-packages python3-venv ca-certificates
	@echo "Installing Python packages into $(VENV):" $$(grep '^[a-z]' $<)
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@
