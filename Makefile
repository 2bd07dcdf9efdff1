# A thin front for the CMake presets. MPICC=/path/to/mpicc builds for that MPI, and QUICK=1
# builds sooner, for testing: one GPU architecture and less optimisation.
.PHONY: all demo test install wheel local-wheel conda installs sanitize races build-sanitize build-races lint clean configure dependencies

CONFIGURE = cmake $(if $(MPICC),"-DFERRY_MPICC=$(MPICC)") $(if $(CI),-DFERRY_WERROR=ON) --log-level=WARNING --preset
ABI = $(firstword $(shell for abi in openmpi mpich standard; do [ ! -e build/launch-$$abi ] || echo $$abi; done))

all: configure
	cmake --build --preset release

configure: dependencies
	$(CONFIGURE) release -DFERRY_QUICK=$(if $(QUICK),ON,OFF)

dependencies:
	@MPICC="$(MPICC)" scripts/install-dependencies

demo: configure
	cmake --build --preset release --target ferry ferry_simulator ferry-$(ABI) demo-$(ABI)
	@FERRY_LOG=routes scripts/launch build $(ABI) 2 build/examples/demo-$(ABI)

test: all
	ctest --preset release --parallel $(shell nproc) $(CTEST_FLAGS)

PREFIX ?= /usr/local
install: configure
	cmake --build --preset release --target product
	cmake --install build --prefix "$(PREFIX)"

wheel: dependencies
	scripts/install-dependencies --python
	if scripts/conda-environment --possible; then scripts/build-wheel; else $(MAKE) local-wheel; fi

local-wheel: configure
	cmake --build --preset release --target product
	scripts/install-dependencies --python
	scripts/pack-wheel build
	rm -rf build/wheel && mkdir build/wheel && cp build/packed/*.whl build/wheel
	@echo "build/wheel suits only systems like this one. With micromamba or conda, make wheel builds a portable one."

conda:
	rm -rf build/conda # whose index would keep the checksums of the packages that are replaced
	scripts/conda-environment build/rattler-build rattler-build
	FERRY_VERSION=$$(cat VERSION) build/rattler-build/bin/rattler-build build --recipe packaging/conda \
	  --output-dir build/conda --channel conda-forge $(CONDA_FLAGS)

installs: local-wheel
	tests/install/run $(ABI)

# Each of these takes minutes, and needs micromamba or conda.
PORTABILITY = try-wheel try-conda try-versions try-compilers try-intel try-arm
.PHONY: portability $(PORTABILITY)
portability: $(PORTABILITY)
try-wheel: wheel
try-conda: conda
try-versions: all
$(PORTABILITY): try-%:
	tests/portability/$*

build-sanitize build-races: build-%: dependencies
	$(CONFIGURE) $*
	cmake --build --preset $*

# The host MPI is not instrumented, so the presets ignore its own leaks, accesses and locks.
sanitize races: %: build-%
	FERRY_SIM_DEVICES=2 ctest --preset $@ --parallel $(shell nproc) $(CTEST_FLAGS)

lint: all
	scripts/install-dependencies --lint
	scripts/lint

clean:
	rm -rf build
