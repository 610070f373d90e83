# Short names for the usual tasks. CMake does the building.
BUILD ?= build

.PHONY: build demo test lint bench

build:
	@scripts/install-packages.sh build
	cmake -S . -B $(BUILD) $(if $(wildcard $(BUILD)/CMakeCache.txt),,-G Ninja) $(CMAKE_FLAGS) >/dev/null
	cmake --build $(BUILD) --parallel $(shell nproc) --target tpurun

demo: build
	$(BUILD)/bin/tpurun configs/demo/fit.yaml

.PHONY: test-build
test-build:
	@scripts/install-packages.sh build test
	@scripts/install-frameworks.sh
	@$(MAKE) --no-print-directory build
	cmake --build $(BUILD) --parallel $(shell nproc)

test: test-build
	ctest --test-dir $(BUILD) --verbose --no-tests=error

lint: test-build
	@scripts/install-packages.sh lint
	@scripts/install-frameworks.sh lint
	scripts/lint.sh $(BUILD)

bench: test-build
	@scripts/install-packages.sh bench
	TPURUN_BINARY=$(abspath $(BUILD))/bin/tpurun PYTHONPATH=tests /usr/bin/python3 -m bench $(BENCH)
