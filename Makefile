# Every target does its own set-up: system packages, a virtual environment in .venv, and the build in build/.

BUILD_PACKAGES := ca-certificates cmake g++ ninja-build pkg-config python3-dev python3-venv libcli11-dev libfmt-dev \
  libhwy-dev libprotozero-dev libstb-dev libxxhash-dev libzip-dev nlohmann-json3-dev opencl-c-headers
TEST_PACKAGES := $(BUILD_PACKAGES) libgtest-dev librapidcheck-dev ocl-icd-libopencl1 pocl-opencl-icd
LINT_PACKAGES := $(TEST_PACKAGES) clang-format-14 clang-tidy-19 git
LONG_PACKAGES := $(TEST_PACKAGES) chromium git patchelf

PYTHON := PYTHONPATH=$(CURDIR)/build/python .venv/bin/python
CMAKE := cmake -S . -G Ninja --log-level=WARNING -DMARQUET_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/.venv/bin/python

# `make lint FILES="..."` and `make format FILES="..."` look at only those files.
FILES ?= $(wildcard $(shell git ls-files --cached --others --exclude-standard))
CPP_FILES = $(filter %.cpp %.hpp %.c %.h %.cuh %.cl,$(FILES))
PYTHON_FILES = $(filter %.py,$(FILES))

# $(call set_up,SYSTEM PACKAGES,GROUP) installs them, and a dependency group of pyproject.toml.
define set_up
	@cmake/install_packages.sh $(1)
	@test -x .venv/bin/python || python3 -m venv .venv
	@.venv/bin/python -m pip install --quiet "pip>=25.1"
	.venv/bin/python -m pip install --quiet --group $(2)
endef

define compile
	$(CMAKE) -B build $(1)
	cmake --build build $(2)
endef

.PHONY: build demo test test-long bench wheel lint format clean

build:
	$(call set_up,$(BUILD_PACKAGES),build)
	$(call compile,,--target marquet_command _native)

demo:
	$(call set_up,$(BUILD_PACKAGES),demo)
	$(call compile,,--target marquet_command _native)
	@$(PYTHON) examples/rank_sentences.py

test:
	$(call set_up,$(TEST_PACKAGES),test)
	$(call compile,-DMARQUET_TESTS=ON)
	build/tests/cpp/marquet_tests --gtest_brief=1
	$(PYTHON) -m pytest --quiet $(PYTEST_OPTIONS)

# Adds the full sweeps, pretrained models, packaging, and what needs PyTorch, Ray or a browser.
test-long:
	$(call set_up,$(LONG_PACKAGES),long)
	$(call compile,-DMARQUET_TESTS=ON)
	build/tests/cpp/marquet_tests --gtest_brief=1
	$(PYTHON) -m pytest --quiet --long $(PYTEST_OPTIONS)

bench:
	$(call set_up,$(BUILD_PACKAGES),bench)
	$(call compile,,--target marquet_command _native)
	$(PYTHON) bench/run.py $(BENCH_OPTIONS)

# A source package, and from it a wheel that carries the libraries it needs, in dist/.
wheel:
	$(call set_up,$(BUILD_PACKAGES) patchelf,package)
	rm -rf dist
	.venv/bin/python -m build --outdir dist
	.venv/bin/python -m auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl

# clang-tidy cannot read GCC's precompiled headers, so it gets compile commands of its own.
lint:
	$(call set_up,$(LINT_PACKAGES),lint)
	$(if $(CPP_FILES),@clang-format-14 --dry-run -Werror $(CPP_FILES))
	$(if $(PYTHON_FILES),@.venv/bin/ruff format --check $(PYTHON_FILES) && .venv/bin/ruff check $(PYTHON_FILES))
	$(if $(PYTHON_FILES),$(call compile,,--target native_stub) && .venv/bin/mypy)
	$(CMAKE) -B build/lint -DMARQUET_TESTS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	@echo $(filter %.cpp,$(FILES)) | xargs -r -n 1 -P $(shell nproc) clang-tidy-19 -p build/lint --quiet

format:
	$(call set_up,$(LINT_PACKAGES),lint)
	$(if $(CPP_FILES),@clang-format-14 -i $(CPP_FILES))
	$(if $(PYTHON_FILES),@.venv/bin/ruff format $(PYTHON_FILES))

clean:
	rm -rf build dist
