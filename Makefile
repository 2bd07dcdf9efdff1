# A thin front for the CMake presets. MPICC=/path/to/mpicc builds for that MPI.
.PHONY: all demo test install wheel installs sanitize races lint clean configure dependencies

CONFIGURE = cmake $(if $(MPICC),"-DFERRY_MPICC=$(MPICC)") $(if $(CI),-DFERRY_WERROR=ON -DFERRY_OPTIMIZE_FIRST_ABI_ONLY=ON) --log-level=WARNING --preset
ABI = $(firstword $(shell for abi in openmpi mpich standard; do [ ! -e build/launch-$$abi ] || echo $$abi; done))

all: configure
	cmake --build --preset release

configure: dependencies
	$(CONFIGURE) release

dependencies:
	@MPICC="$(MPICC)" scripts/install-dependencies

demo: configure
	cmake --build --preset release --target ferry ferry_simulator ferry-$(ABI) demo-$(ABI)
	@FERRY_LOG=routes scripts/launch build $(ABI) 2 build/examples/demo-$(ABI)

test: all
	ctest --preset release --parallel $(shell nproc)

PREFIX ?= /usr/local
install: configure
	cmake --build --preset release --target product
	cmake --install build --prefix "$(PREFIX)"

wheel: configure
	cmake --build --preset release --target product
	scripts/install-dependencies --python
	scripts/pack-wheel build/wheel

installs: wheel
	tests/install/run $(ABI)

sanitize: dependencies
	$(CONFIGURE) sanitize
	cmake --build --preset sanitize
	FERRY_SIM_DEVICES=2 ctest --preset sanitize

# The host MPI is not instrumented, so the preset ignores its own accesses and locks.
races: dependencies
	$(CONFIGURE) races
	cmake --build --preset races
	FERRY_SIM_DEVICES=2 ctest --preset races

lint: all
	scripts/install-dependencies --lint
	scripts/lint

clean:
	rm -rf build
