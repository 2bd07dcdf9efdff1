# Finds a Clang that compiles for AMD GPUs. Ferry needs nothing else of ROCm, and can do without that too.
set(FERRY_HIP_ARCHITECTURES "gfx90a;gfx942" CACHE STRING "The AMD GPUs to build kernels for; may be empty")
find_program(FERRY_HIP_COMPILER NAMES amdclang++ clang++-19 clang++ HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES bin)

# Version 5 of the code object is the one that both ROCm 6 and 7 load. Without fused multiply-add, a complex
# product has the same bits as on the host. Past the limit of users, each thread would copy a kernel's arguments.
list(TRANSFORM FERRY_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE FERRY_HIP_FLAGS)
list(APPEND FERRY_HIP_FLAGS -x hip --cuda-device-only -nogpuinc -nogpulib -mcode-object-version=5 -std=c++20 -O3
  -ffp-contract=off -mllvm -instcombine-max-copied-from-constant-users=10000 "-I${PROJECT_SOURCE_DIR}/src")

set(FERRY_HIP_KERNELS OFF)
if(FERRY_HIP_ARCHITECTURES AND FERRY_HIP_COMPILER)
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/trial.hip" CONTENT "#include \"gpu/hip/portable.hpp\"\nFERRY_KERNEL void trial() {}\n")
  execute_process(COMMAND "${FERRY_HIP_COMPILER}" ${FERRY_HIP_FLAGS} trial.hip -o trial.hipfb
    WORKING_DIRECTORY "${PROJECT_BINARY_DIR}" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(NOT failed)
    set(FERRY_HIP_KERNELS ON)
  endif()
endif()
if(FERRY_HIP_ARCHITECTURES AND NOT FERRY_HIP_KERNELS)
  message(WARNING "There is no compiler for AMD GPUs, so Ferry's kernels for them are left out, and derived datatypes and "
    "reductions will be slow there. Set ROCM_PATH, or install clang-19, clang-tools-19 and lld-19. NVIDIA GPUs need none of this.")
endif()

# Compiles `source` for each architecture into the file `bundle`, which is empty if there is no compiler.
function(ferry_add_hip_bundle bundle source)
  if(NOT FERRY_HIP_KERNELS)
    add_custom_command(OUTPUT "${bundle}" COMMAND "${CMAKE_COMMAND}" -E rm -f "${bundle}"
      COMMAND "${CMAKE_COMMAND}" -E touch "${bundle}" VERBATIM)
    return()
  endif()
  file(GLOB headers "${PROJECT_SOURCE_DIR}/src/gpu/kernels/*.hpp" "${PROJECT_SOURCE_DIR}/src/gpu/hip/portable.hpp")
  add_custom_command(OUTPUT "${bundle}" COMMAND "${FERRY_HIP_COMPILER}" ${FERRY_HIP_FLAGS} "${source}" -o "${bundle}"
    DEPENDS "${source}" ${headers} ${ARGN} COMMENT "Compiling the kernels for AMD GPUs" VERBATIM)
endfunction()

# Only the example and the tests need HIP's headers.
find_path(FERRY_HIP_INCLUDE hip/hip_runtime_api.h HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES include)
if(FERRY_HIP_INCLUDE)
  add_library(ferry_hip_headers INTERFACE)
  target_include_directories(ferry_hip_headers SYSTEM INTERFACE "${FERRY_HIP_INCLUDE}")
  target_compile_definitions(ferry_hip_headers INTERFACE __HIP_PLATFORM_AMD__)
endif()
