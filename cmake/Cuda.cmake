# Finds the CUDA toolkit. Ferry needs its compiler and headers, and links none of its libraries.
file(GLOB private_toolkits "${PROJECT_SOURCE_DIR}/build/toolkit/nvidia/cu*/bin")
find_program(FERRY_NVCC nvcc
  HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda ${private_toolkits} PATH_SUFFIXES bin)
if(NOT EXISTS "${FERRY_NVCC}")
  message(FATAL_ERROR "Ferry needs nvcc to compile its kernels. Install a CUDA toolkit, then put its nvcc on PATH "
    "or set CUDA_HOME.")
endif()
file(REAL_PATH "${FERRY_NVCC}" nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
cmake_path(GET nvcc_folder PARENT_PATH toolkit)
set(toolkit_folders "${toolkit}" "${toolkit}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux")

find_path(FERRY_CUDA_INCLUDE cuda.h HINTS ${toolkit_folders} PATH_SUFFIXES include REQUIRED)
add_library(ferry_cuda_headers INTERFACE)
target_include_directories(ferry_cuda_headers SYSTEM INTERFACE "${FERRY_CUDA_INCLUDE}")

# For the examples and tests. The simulator can stand in only for the shared runtime.
find_library(FERRY_CUDART NAMES libcudart.so libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
  HINTS ${toolkit_folders} PATH_SUFFIXES lib64 lib REQUIRED)
add_library(ferry_cudart INTERFACE)
target_link_libraries(ferry_cudart INTERFACE ferry_cuda_headers "${FERRY_CUDART}")

set(FERRY_CUDA_ARCHITECTURES all-major CACHE STRING
  "The GPUs to build kernels for: all-major, all, a number such as 90, or none if only the simulator will run them")

# Compiles `source` for each architecture, plus PTX for later ones, into the file `fatbin`.
# Without fused multiply-add, a complex product has the same bits as on the host.
function(ferry_add_fatbin fatbin source)
  set(architecture "${FERRY_CUDA_ARCHITECTURES}")
  if(FERRY_CUDA_ARCHITECTURES MATCHES "^[0-9]")
    set(architecture "sm_${FERRY_CUDA_ARCHITECTURES}")
  elseif(FERRY_CUDA_ARCHITECTURES STREQUAL none)
    set(architecture compute_80)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/no_kernels.cu")
    file(CONFIGURE OUTPUT "${source}" CONTENT "\n")
  endif()
  add_custom_command(OUTPUT "${fatbin}"
    COMMAND "${FERRY_NVCC}" -fatbin -std=c++20 -O3 -fmad=false "-arch=${architecture}" --threads 0
      -Wno-deprecated-gpu-targets -Xfatbin -compress-all -ccbin "${CMAKE_CXX_COMPILER}"
      "-I${PROJECT_SOURCE_DIR}/src" -MD -MF "${fatbin}.d" "${source}" -o "${fatbin}"
    DEPENDS "${source}" DEPFILE "${fatbin}.d" COMMENT "Compiling the GPU kernels" VERBATIM)
endfunction()

# Compiles one file of an example or a benchmark, with any further flags, and sets `result` to the
# object. It holds PTX alone, which the driver compiles for whichever GPU there is.
function(ferry_compile_cuda result source)
  cmake_path(GET source STEM name)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
  add_custom_command(OUTPUT "${object}"
    COMMAND "${FERRY_NVCC}" -c -std=c++20 -O2 -arch=compute_75 -ccbin "${CMAKE_CXX_COMPILER}" -Xcompiler -fPIC ${ARGN}
      -MD -MF "${object}.d" "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${object}"
    DEPENDS "${source}" DEPFILE "${object}.d" VERBATIM)
  set(${result} "${object}" PARENT_SCOPE)
endfunction()
