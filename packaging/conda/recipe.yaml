# For rattler-build; `make conda` builds it for each MPI of variants.yaml.
package:
  name: ferry-mpi
  version: ${{ env.get("FERRY_VERSION") }}

source:
  path: ../..

build:
  string: ${{ mpi }}_py${{ python | version_to_buildstring }}_0
  script:
    - >-
      cmake --preset release -DFERRY_TESTS=OFF -DFERRY_EXAMPLES=OFF -DCMAKE_CXX_FLAGS_RELEASE=-O2
      "-DCMAKE_PREFIX_PATH=$PREFIX" "-DFERRY_MPICC=$PREFIX/bin/mpicc" "-DFERRY_NVCC=$BUILD_PREFIX/bin/nvcc"
    - cmake --build build --target product
    - cmake --install build --prefix "$PREFIX"
    # The Python package looks for the installed tree inside itself.
    - cp -r python/ferry "$SP_DIR"
    - mkdir "$SP_DIR/ferry/bin" "$SP_DIR/ferry/share"
    - ln -sr "$PREFIX/bin/ferry" "$SP_DIR/ferry/bin"
    - ln -sr "$PREFIX/share/ferry" "$SP_DIR/ferry/share"

requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake
    - ninja
    # Every driver from CUDA 12.0 on runs this toolkit's machine code. Ferry links none of its libraries.
    - cuda-version 12.9.*
    - cuda-nvcc-tools
    - cuda-nvcc-impl
    - cuda-cudart-dev
    - cuda-nvtx-dev
  host:
    - ${{ mpi }}
    - python
    - cli11
    - fmt
    - nlohmann_json
  run:
    - mpi4py >=3.1
  ignore_run_exports:
    from_package: [cli11, fmt, cuda-nvcc-impl, cuda-cudart-dev, cuda-nvtx-dev]

tests:
  - script:
      - ferry --version
      - ferry doctor --settings

about:
  summary: Makes any MPI GPU-aware
  license: Apache-2.0
  license_file: LICENSE
