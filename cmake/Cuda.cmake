# Finds the CUDA toolkit. Ferry needs its compiler and headers, and links none of its libraries.
set(FERRY_NVCC "" CACHE FILEPATH "NVIDIA's compiler; by default the first whose code the driver can run")
if(NOT FERRY_NVCC)
  execute_process(COMMAND "${PROJECT_SOURCE_DIR}/scripts/find-nvcc" OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE)
  set_property(CACHE FERRY_NVCC PROPERTY VALUE "${found}")
endif()
if(NOT EXISTS "${FERRY_NVCC}")
  message(FATAL_ERROR "Ferry needs nvcc to compile its kernels, from CUDA 12.0 or later, and of no higher major version "
    "than nvidia-smi shows. Install such a toolkit, then put its nvcc on PATH or set CUDA_HOME.")
endif()
file(REAL_PATH "${FERRY_NVCC}" nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
cmake_path(GET nvcc_folder PARENT_PATH toolkit)
file(GLOB toolkit_folders "${toolkit}/targets/*-linux")
list(PREPEND toolkit_folders "${toolkit}")

find_path(FERRY_CUDA_INCLUDE cuda.h HINTS ${toolkit_folders} PATH_SUFFIXES include REQUIRED)
find_path(FERRY_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${toolkit_folders} PATH_SUFFIXES include REQUIRED)
add_library(ferry_cuda_headers INTERFACE)
target_include_directories(ferry_cuda_headers SYSTEM INTERFACE "${FERRY_CUDA_INCLUDE}" "${FERRY_NVTX_INCLUDE}")

# For the examples and tests. The simulator can stand in only for the shared runtime.
find_library(FERRY_CUDART NAMES libcudart.so libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
  HINTS ${toolkit_folders} PATH_SUFFIXES lib64 lib REQUIRED)
add_library(ferry_cudart INTERFACE)
target_link_libraries(ferry_cudart INTERFACE ferry_cuda_headers "${FERRY_CUDART}")

# An nvcc refuses host compilers that are newer than itself.
set(FERRY_CUDA_HOST_COMPILER "" CACHE STRING "The C++ compiler for nvcc; by default the first that it accepts")
if(NOT FERRY_CUDA_HOST_COMPILER)
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/trial.cu" CONTENT "#include <array>\n")
  foreach(compiler "${CMAKE_CXX_COMPILER}" g++ g++-14 g++-13 g++-12 g++-11)
    execute_process(COMMAND "${FERRY_NVCC}" -std=c++20 -ccbin "${compiler}" -ptx trial.cu
      WORKING_DIRECTORY "${PROJECT_BINARY_DIR}" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
    if(NOT failed)
      set_property(CACHE FERRY_CUDA_HOST_COMPILER PROPERTY VALUE "${compiler}")
      break()
    endif()
    if(NOT first_complaint)
      set(first_complaint "${complaint}")
    endif()
  endforeach()
endif()
if(NOT FERRY_CUDA_HOST_COMPILER)
  message(FATAL_ERROR "${FERRY_NVCC} accepts none of this machine's C++ compilers. Install a GCC that it supports, and "
    "name it in FERRY_CUDA_HOST_COMPILER. It said:\n${first_complaint}")
endif()

set(FERRY_CUDA_ARCHITECTURES all-major CACHE STRING
  "The GPUs to build kernels for: all-major, all, numbers such as 80;90, or none if only the simulator will run them")

# The kernels need the memory model that began with sm_70.
execute_process(COMMAND "${FERRY_NVCC}" --list-gpu-code OUTPUT_VARIABLE listed)
string(REGEX MATCHALL "[0-9]+" known "${listed}")
list(FILTER known EXCLUDE REGEX "^[1-6].$")
list(SORT known COMPARE NATURAL)
list(GET known 0 oldest)
set(architectures ${FERRY_CUDA_ARCHITECTURES})
if(architectures MATCHES "^(all|all-major|none)$")
  set(architectures ${known})
endif()
if(FERRY_CUDA_ARCHITECTURES STREQUAL all-major)
  list(FILTER architectures INCLUDE REGEX "0$|^${oldest}$")
elseif(FERRY_CUDA_ARCHITECTURES STREQUAL none)
  set(architectures ${oldest})
endif()
list(SORT architectures COMPARE NATURAL)

# Machine code for each, which unlike PTX runs on a driver that is older than the toolkit; and PTX for later GPUs.
set(FERRY_NVCC_FLAGS -std=c++20 -ccbin "${FERRY_CUDA_HOST_COMPILER}" --threads 0 -Wno-deprecated-gpu-targets)
foreach(architecture IN LISTS architectures)
  if(NOT architecture IN_LIST known)
    list(JOIN known ", " known)
    message(FATAL_ERROR "FERRY_CUDA_ARCHITECTURES has '${architecture}', but with ${FERRY_NVCC} Ferry builds for ${known}.")
  endif()
  list(APPEND FERRY_NVCC_FLAGS "-gencode=arch=compute_${architecture},code=sm_${architecture}")
  set(newest ${architecture})
endforeach()
list(APPEND FERRY_NVCC_FLAGS "-gencode=arch=compute_${newest},code=compute_${newest}")

# Compiles `source` into the file `fatbin`. Without fused multiply-add, a complex product has the same bits as on the host.
function(ferry_add_fatbin fatbin source)
  if(FERRY_CUDA_ARCHITECTURES STREQUAL none)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/no_kernels.cu")
    file(CONFIGURE OUTPUT "${source}" CONTENT "\n")
  endif()
  add_custom_command(OUTPUT "${fatbin}"
    COMMAND "${FERRY_NVCC}" -fatbin ${FERRY_NVCC_FLAGS} -O3 -fmad=false -Xfatbin -compress-all
      "-I${PROJECT_SOURCE_DIR}/src" -MD -MF "${fatbin}.d" "${source}" -o "${fatbin}"
    DEPENDS "${source}" DEPFILE "${fatbin}.d" COMMENT "Compiling the GPU kernels" VERBATIM)
endfunction()

# Compiles one file of an example or a benchmark, with any further flags, and sets `result` to the object.
function(ferry_compile_cuda result source)
  cmake_path(GET source STEM name)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.o")
  add_custom_command(OUTPUT "${object}"
    COMMAND "${FERRY_NVCC}" -c ${FERRY_NVCC_FLAGS} -O2 -Xcompiler -fPIC ${ARGN}
      -MD -MF "${object}.d" "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${object}"
    DEPENDS "${source}" DEPFILE "${object}.d" VERBATIM)
  set(${result} "${object}" PARENT_SCOPE)
endfunction()
