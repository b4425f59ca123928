# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
VENV := .venv
XLA_VENV := .venv-xla
GPU_VENV := build/gpu
OLDEST_PYTHON := $(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
NEWEST_PYTHON := 3.14
BIN := $(CURDIR)/$(VENV)/bin
# .ci/run turns this on.
WERROR ?= OFF

export PATH := $(BIN):$(PATH)
# libtpu and torch_xla ask a cloud metadata server unless told not to.
export TPU_SKIP_MDS_QUERY := 1

PYTEST := -m pytest -n 2 --dist loadfile
PJRT_INCLUDE = $$($(BIN)/python -c 'import xla_plugins.xla_cpu_pjrt as p; print(*p.__path__)')/include
PACKAGE_FILES := pyproject.toml CMakeLists.txt $(shell find cmake csrc python -not -path '*__pycache__*')
CXX_FILES := $(shell find csrc tests examples -name '*.cc' -o -name '*.h')

.PHONY: demo test test-quick test-cpp test-python test-pythons test-xla test-gpu
.PHONY: lint format bench stress install clean
.SECONDARY:
.NOTPARALLEL:

demo: install $(VENV)/.group-demo
	$(BIN)/python examples/train_digits.py

test: test-cpp test-python

test-quick: install $(VENV)/.group-test
	$(BIN)/python $(PYTEST) -m "not slow" $(PYTEST_ARGS)

test-cpp: $(VENV)/.group-build $(VENV)/.group-test
	$(call cpp_tests,asan,address$(comma)undefined)
	$(call cpp_tests,tsan,thread,-R 'concurrency|exchange')

test-python: install $(VENV)/.group-test $(VENV)/.group-libtpu build/torch-tpu/.installed
	$(BIN)/python $(PYTEST) $(PYTEST_ARGS)

# The source distribution and the launcher, without torch. The oldest Python must be installed, and
# micromamba fetches conda-forge's build of the newest.
test-pythons: test-python$(OLDEST_PYTHON) test-python$(NEWEST_PYTHON)

test-python3.%: build/python3.%/.installed
	$(<D)/bin/python $(PYTEST) tests/python/package/test_shipping.py tests/python/launcher \
		tests/python/cli/test_ps.py tests/python/cli/test_torchrun_flags.py $(PYTEST_ARGS)

# torch_xla needs an older torch, so it has an environment of its own.
test-xla: $(XLA_VENV)/.installed
	$(XLA_VENV)/bin/python -m pytest -n 2 tests/xla $(PYTEST_ARGS)

# For a GPU host with no network. It downloads nothing: build/gpu borrows $(PYTHON)'s packages.
test-gpu:
	$(PYTHON) -m venv --clear --without-pip $(GPU_VENV)
	$(PYTHON) -c 'import sys; print(*filter(None, sys.path), sep="\n")' \
		> "$$(echo $(GPU_VENV)/lib/python*/site-packages)/borrowed.pth"
	$(GPU_VENV)/bin/python -m pip install --quiet --no-index --no-build-isolation --no-deps \
		--ignore-installed -C build-dir=build/package .
	$(GPU_VENV)/bin/pjrt-bridge doctor --accelerator cuda; doctor=$$?; \
		$(GPU_VENV)/bin/python -m pytest tests/python/client/test_gpu.py $(PYTEST_ARGS) && exit $$doctor

lint: $(VENV)/.group-build $(VENV)/.group-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

format: $(VENV)/.group-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CXX_FILES)

bench: install $(VENV)/.group-bench $(XLA_VENV)/.installed
	$(BIN)/python benchmarks/run_all.py $(BENCH_ARGS)

stress: install $(VENV)/.group-bench
	$(BIN)/python benchmarks/stress.py

install: $(VENV)/.installed

clean:
	rm -rf build $(VENV) $(XLA_VENV)

comma := ,

# Arguments: the build directory's name, its sanitizers, and options for ctest.
define cpp_tests
$(BIN)/cmake -S . -B build/$(1) -G Ninja -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG= \
	-DPJRT_BRIDGE_TESTS=ON -DPJRT_BRIDGE_WERROR=$(WERROR) -DPJRT_BRIDGE_SANITIZE=$(2) \
	-DPJRT_INCLUDE_DIR="$(PJRT_INCLUDE)" -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON \
	-DCMAKE_PREFIX_PATH="$$($(BIN)/python -m cmeel cmake)"
$(BIN)/cmake --build build/$(1)
$(BIN)/ctest --test-dir build/$(1) --output-on-failure --no-tests=error $(3)
endef

$(VENV)/.created $(XLA_VENV)/.created:
	PATH="$(subst $(BIN):,,$(PATH))" $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	touch $@

$(VENV)/.group-%: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

# Some package indexes, and aarch64, have no libtpu. Its tests then skip, and pytest lists them.
$(VENV)/.group-libtpu: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install --quiet --group libtpu \
		|| echo "WARNING: libtpu could not be installed, so it will not judge our TPU code."
	touch $@

# With TorchTPU on the path every `import torch` loads it, so only its own tests put it there.
build/torch-tpu/.installed: pyproject.toml $(VENV)/.created
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --no-deps --target $(@D) --group torch-tpu
	touch $@

build/.wheel: $(VENV)/.group-build $(PACKAGE_FILES)
	rm -rf build/dist
	$(BIN)/python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/dist \
		-C build-dir=build/package -C cmake.define.PJRT_BRIDGE_WERROR=$(WERROR) .
	touch $@

$(VENV)/.installed: build/.wheel
	$(BIN)/python -m pip install --quiet --force-reinstall --no-deps build/dist/*.whl
	touch $@

$(XLA_VENV)/.group-xla: pyproject.toml $(XLA_VENV)/.created
	$(@D)/bin/python -m pip install --quiet --group xla --group build
	touch $@

$(XLA_VENV)/.installed: build/.wheel $(XLA_VENV)/.group-xla
	$(@D)/bin/python -m pip install --quiet --force-reinstall --no-deps build/dist/*.whl
	touch $@

build/sdist/.unpacked: $(VENV)/.group-build $(VENV)/.group-test $(PACKAGE_FILES)
	rm -rf $(@D)
	$(BIN)/python -m build --sdist --no-isolation --outdir $(@D)
	tar --extract --file $(@D)/*.tar.gz --strip-components 1 --directory $(@D)
	touch $@

# PYENV_VERSION lets pyenv's shims find a version that is installed but not selected.
build/python%/.created:
	PYENV_VERSION=$* python$* -m venv --clear $(@D)
	touch $@

build/python$(NEWEST_PYTHON)/.created:
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --override-channels \
		--channel conda-forge python=$(NEWEST_PYTHON) pip
	touch $@

# Every Python's wheel comes from one unoptimised build tree, so the core is compiled once.
build/python%/.installed: build/sdist/.unpacked build/python%/.created
	rm -rf $(@D)/dist
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	PJRT_INCLUDE_DIR="$(PJRT_INCLUDE)" $(@D)/bin/python -m pip wheel --quiet --no-deps \
		--wheel-dir $(@D)/dist -C build-dir=build -C cmake.build-type=None $(<D)
	$(@D)/bin/python -m pip install --quiet --force-reinstall --no-deps $(@D)/dist/*.whl
	$(@D)/bin/python -m pip install --quiet --group launcher $(@D)/dist/*.whl
	touch $@
