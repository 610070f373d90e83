# Short names for the usual tasks. CMake does the building.
BUILD ?= build
RELEASES = ca90c8f ef5b793
RUN_MODULE = TPURUN_BINARY=$(abspath $(BUILD))/bin/tpurun PYTHONPATH=tests /usr/bin/python3 -m

.PHONY: build demo wheel package test-build test lint independent compatibility bench soak fuzz sanitize

build:
	@scripts/install-packages.sh build
	cmake -S . -B $(BUILD) $(if $(wildcard $(BUILD)/CMakeCache.txt),,-G Ninja) $(CMAKE_FLAGS) >/dev/null
	cmake --build $(BUILD) --parallel $(shell nproc) --target tpurun

demo: build
	$(BUILD)/bin/tpurun configs/demo/fit.yaml

wheel:
	@scripts/install-packages.sh build cross
	@scripts/install-frameworks.sh wheel
	$(or $(TPURUN_TEST_ENVIRONMENTS),/opt/tpurun-ci)/wheel/bin/python scripts/make_wheel.py $(BUILD)-wheel

package:
	@scripts/install-packages.sh cross dpkg-dev file
	@$(MAKE) --no-print-directory build
	cd $(BUILD) && cpack

test-build:
	@scripts/install-packages.sh build cross test
	@scripts/install-frameworks.sh
	@$(MAKE) --no-print-directory build
	cmake --build $(BUILD) --parallel $(shell nproc)

test: test-build
	ctest --test-dir $(BUILD) --verbose --no-tests=error

lint: test-build
	@scripts/install-packages.sh lint
	@scripts/install-frameworks.sh lint
	scripts/lint.sh $(BUILD)

independent: test-build
	@scripts/install-frameworks.sh google
	$(RUN_MODULE) pytest -q tests/independent

compatibility: test-build
	set -e; for release in $(RELEASES); do folder=$(abspath $(BUILD))/released/$$release; \
	  mkdir -p $$folder; git archive $$release | tar -x -C $$folder; $(MAKE) -C $$folder build BUILD=build; \
	  TPURUN_RELEASED=$$folder/build/bin/tpurun $(RUN_MODULE) pytest -q tests/compatibility; done

bench: test-build
	@scripts/install-packages.sh bench
	$(RUN_MODULE) bench $(BENCH)

soak: test-build
	$(BUILD)/tests/simulation 1000000
	$(BUILD)/tests/savers 2000
	$(RUN_MODULE) soak $(SOAK)

fuzz: build
	@scripts/install-packages.sh test sanitize
	BUILD=$(BUILD) scripts/fuzz.sh $(or $(FUZZ_SECONDS),60) $(FUZZ)

sanitize: test-build
	@scripts/install-packages.sh sanitize
	BUILD=$(BUILD) scripts/sanitize.sh address
	BUILD=$(BUILD) scripts/sanitize.sh thread
