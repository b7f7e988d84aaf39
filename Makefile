# Each target installs what it lacks, and says so. docs/internals/development.md describes them.

PRESET ?= release
VENV ?= .venv
JOBS ?= $(shell nproc)
BUILD := build$(if $(filter-out release,$(PRESET)),/$(PRESET))
PYTHON := $(VENV)/bin/python
export TEGULA_BUILD := $(abspath $(BUILD))

BUILD_PACKAGES := g++ cmake ninja-build ccache mold llvm-19-dev libonnx-dev libprotobuf-dev protobuf-compiler \
  libcli11-dev libfmt-dev nlohmann-json3-dev libtomlplusplus-dev libcpuinfo-dev libzstd-dev zlib1g-dev \
  libgtest-dev libgmock-dev ocl-icd-opencl-dev opencl-clhpp-headers libstb-dev libedit-dev
TEST_PACKAGES := binutils-aarch64-linux-gnu gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user pocl-opencl-icd pkgconf \
  chromium gdb
LINT_PACKAGES := clang-format-19 clang-tidy-22
CXX_FILES = $(shell find bench examples include python src tests -name '*.cpp' -o -name '*.hpp')
# Python cannot load a library that was built with a sanitizer.
ifneq ($(filter sanitizers threads,$(PRESET)),)
PYTEST_FLAGS := $(foreach name,conformance install package torch wheel,--ignore-glob='*/test_$(name)*')
endif

.PHONY: build lessons python wheel test demo bench models fuzz fuzz-readers races gpu-bundle lint format configure configure-python \
  lint-tools
.NOTPARALLEL:

build: configure
	cmake --build $(BUILD) --target tegula_command

lessons: configure
	cmake --build $(BUILD) --target tegula_command $(basename $(notdir $(wildcard examples/*.cpp)))

python: configure-python
	cmake --build $(BUILD) --target tegula_python tegula_command

# With the preset's flags, and the same nanobind, so that ccache has all that the ordinary build has compiled.
wheel: $(VENV)/installed
	@scripts/install-packages $(BUILD_PACKAGES) python3-dev
	$(PYTHON) -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist \
	  --config-settings=cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=$(CI) .

test: configure-python $(VENV)/installed-test
	@scripts/install-packages $(TEST_PACKAGES)
	cmake --build $(BUILD)
	$(if $(PYTEST_FLAGS),,$(MAKE) wheel)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	$(PYTHON) -m pytest -q --numprocesses $(JOBS) $(PYTEST_FLAGS)

demo: build $(VENV)/installed
	cmake --build $(BUILD) --target 03_linear
	$(BUILD)/bin/03_linear
	$(PYTHON) examples/demo.py

bench: python $(VENV)/installed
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

# The bundle holds a wheel, so this Python must be of the version that the GPU machine has.
gpu-bundle: GPU_PYTHON ?= python3
gpu-bundle: configure
	@scripts/install-packages xz-utils python3-dev
	cmake --build $(BUILD)
	rm -rf $(BUILD)/gpu-wheel
	$(GPU_PYTHON) -m pip wheel --quiet --no-deps --wheel-dir $(BUILD)/gpu-wheel \
	  --config-settings=cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=$(CI) .
	scripts/gpu-bundle $(BUILD)

lint: configure-python lint-tools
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
	cmake --preset $(PRESET) --log-level=WARNING -DTEGULA_PYTHON=OFF

configure-python: $(VENV)/installed
	@scripts/install-packages $(BUILD_PACKAGES) python3-dev
	cmake --preset $(PRESET) --log-level=WARNING -DTEGULA_PYTHON=ON -DPython_EXECUTABLE="$(abspath $(PYTHON))"

lint-tools: $(VENV)/installed
	@scripts/install-packages $(LINT_PACKAGES)

$(VENV)/installed: requirements.txt
	@scripts/install-packages python3-venv ca-certificates
	@echo "Installing Python packages into $(VENV):" $$(grep '^[a-z]' $<)
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@

$(VENV)/installed-test: requirements-test.txt $(VENV)/installed
	@echo "Installing Python packages into $(VENV), about 6 GB:" $$(grep '^[a-z]' $<)
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@
