# Every target does its own set-up: system packages, a virtual environment in .venv, and the build in build/.

BUILD_PACKAGES := ca-certificates cmake g++ ninja-build pkg-config python3-dev python3-venv libcli11-dev libfmt-dev \
  libhwy-dev libprotozero-dev libstb-dev libxxhash-dev libzip-dev nlohmann-json3-dev opencl-c-headers
TEST_PACKAGES := $(BUILD_PACKAGES) libgtest-dev ocl-icd-libopencl1 oclgrind pocl-opencl-icd
LINT_PACKAGES := $(TEST_PACKAGES) clang-format-14 clang-tidy-19 git
INTEGRATION_PACKAGES := $(BUILD_PACKAGES) chromium
LONG_PACKAGES := $(TEST_PACKAGES) git g++-aarch64-linux-gnu qemu-user
SANITIZER_PACKAGES := $(TEST_PACKAGES) clang-19 libclang-rt-19-dev llvm-19

PYTHON := PYTHONPATH=$(CURDIR)/build/python .venv/bin/python
CMAKE := cmake -S . -G Ninja --log-level=WARNING -DMARQUET_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/.venv/bin/python

comma := ,

# `make lint FILES="..."` and `make format FILES="..."` look at only those files.
FILES ?= $(wildcard $(shell git ls-files --cached --others --exclude-standard))
CPP_FILES = $(filter %.cpp %.hpp %.c %.h %.cuh %.cl,$(FILES))
PYTHON_FILES = $(filter %.py,$(FILES))

# $(call set_up,SYSTEM PACKAGES,GROUP) installs them, and a dependency group of pyproject.toml.
define set_up
	@cmake/install_packages.sh $(1)
	@test -x .venv/bin/python || python3 -m venv .venv
	@.venv/bin/python -m pip install --quiet "pip>=25.1"
	.venv/bin/python -m pip install --quiet --no-compile --group $(2)
endef

define compile
	$(CMAKE) -B build $(1)
	cmake --build build $(2)
endef

.PHONY: build demo test test-integrations test-long test-asan test-tsan fuzz bench wheel lint format clean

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
	$(PYTHON) -m pytest --quiet --numprocesses=auto --dist=worksteal $(PYTEST_OPTIONS)

# What needs PyTorch, Ray, a library that drives ONNX Runtime, or a browser.
test-integrations:
	$(call set_up,$(INTEGRATION_PACKAGES),integrations)
	$(call compile,,--target marquet_command _native)
	$(PYTHON) -m pytest --quiet -m integration $(shell grep -l mark.integration tests/python/*.py) $(PYTEST_OPTIONS)

# Adds to `test` the full sweeps, pretrained models and the packages.
test-long:
	$(call set_up,$(LONG_PACKAGES),long)
	$(call compile,-DMARQUET_TESTS=ON)
	build/tests/cpp/marquet_tests --gtest_brief=1
	$(PYTHON) -m pytest --quiet --long --numprocesses=auto --dist=worksteal $(PYTEST_OPTIONS)

# $(call sanitized,NAME,SANITIZERS) builds everything in build/NAME.
define sanitized
	$(call set_up,$(SANITIZER_PACKAGES),test)
	$(CMAKE) -B build/$(1) -DMARQUET_TESTS=ON -DCMAKE_CXX_COMPILER=clang++-19 -DMARQUET_SANITIZE=$(2)
	cmake --build build/$(1) --target marquet_command _native marquet_tests
endef
# Python is not built with a sanitizer, so it preloads the run-time library, and leaks by design.
sanitized_python = ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1:ignore_noninstrumented_modules=1:die_after_fork=0 \
  LD_PRELOAD="$$(clang++-19 -print-file-name=libclang_rt.$(1)-$$(uname -m).so) libstdc++.so.6" \
  PYTHONPATH=$(CURDIR)/build/$(1)/python:tests/python .venv/bin/python

# test-asan has UBSan too.
test-asan: SANITIZERS := address,undefined
test-tsan: SANITIZERS := thread
test-asan test-tsan: test-%:
	$(call sanitized,$*,$(SANITIZERS))
	build/$*/tests/cpp/marquet_tests --gtest_brief=1
	$(call sanitized_python,$*) -m pytest --quiet --capture=sys -o pythonpath= --sanitized --devices=cpu \
	  --numprocesses=auto --dist=worksteal $(PYTEST_OPTIONS)

FUZZ_SECONDS ?= 900
fuzz:
	$(call sanitized,asan,address$(comma)undefined)
	cmake --build build/asan --target fuzz_onnx fuzz_npy fuzz_package
	$(call sanitized_python,asan) tests/fuzz/seeds.py build/corpus
	for format in onnx npy package; do \
	  build/asan/tests/fuzz/fuzz_$$format build/corpus/$$format -artifact_prefix=build/ \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=60 -rss_limit_mb=6144 || exit 1; \
	done

bench:
	$(call set_up,$(BUILD_PACKAGES),bench)
	$(call compile,,--target marquet_command _native)
	$(PYTHON) bench/run.py $(BENCH_OPTIONS)

# A source package, and from it a wheel that carries the libraries it needs.
DIST ?= dist
wheel:
	$(call set_up,$(BUILD_PACKAGES),package)
	.venv/bin/python -m build --outdir $(DIST)
	PATH="$(CURDIR)/.venv/bin:$$PATH" auditwheel repair --wheel-dir $(DIST) $(DIST)/marquet-*-linux_*.whl
	rm $(DIST)/marquet-*-linux_*.whl

# clang-tidy cannot read GCC's precompiled headers, so it gets compile commands of its own. The fuzzers have
# none there and borrow a neighbour's, which may lack cli/.
lint:
	$(call set_up,$(LINT_PACKAGES),lint)
	$(if $(CPP_FILES),@clang-format-14 --dry-run -Werror $(CPP_FILES))
	$(if $(PYTHON_FILES),@.venv/bin/ruff format --check $(PYTHON_FILES) && .venv/bin/ruff check $(PYTHON_FILES))
	$(if $(PYTHON_FILES),$(call compile,,--target native_stub) && .venv/bin/mypy)
	$(CMAKE) -B build/lint -DMARQUET_TESTS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
	@echo $(filter %.cpp,$(FILES)) | xargs -r -n 1 -P $(shell nproc) clang-tidy-19 -p build/lint --quiet \
	  --extra-arg=-I$(CURDIR)/cli

format:
	$(call set_up,$(LINT_PACKAGES),lint)
	$(if $(CPP_FILES),@clang-format-14 -i $(CPP_FILES))
	$(if $(PYTHON_FILES),@.venv/bin/ruff format $(PYTHON_FILES))

clean:
	rm -rf build dist
