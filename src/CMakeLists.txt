# The lowest layer makes the precompiled header, and the rest share it.
function(ferry_precompile target)
  if(FERRY_PRECOMPILE AND target STREQUAL ferry_support)
    target_precompile_headers(${target} PRIVATE <algorithm> <chrono> <coroutine> <deque> <functional>
      <map> <memory> <mutex> <random> <set> <thread> <unordered_map> <fmt/format.h>)
  elseif(FERRY_PRECOMPILE)
    target_precompile_headers(${target} REUSE_FROM ferry_support)
  endif()
endfunction()

# A folder that is the same for every MPI.
function(ferry_layer target folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  add_library(${target} STATIC ${sources})
  target_link_libraries(${target} PUBLIC ${ARGN})
  ferry_precompile(${target})
endfunction()

# A small message crosses every layer, so they are optimised together.
if(NOT FERRY_SANITIZE AND NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
endif()

# GCC would clear and copy their small structures with string instructions, which are slow to start.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-mstringop-strategy=libcall)
endif()

# MPI's functions must be bound only as they are called, whatever a distribution's flags say.
add_compile_options(-fplt)

# It takes the files of a unity build for headers, and would warn of every coroutine's local types.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

ferry_layer(ferry_support support $<IF:$<BOOL:${FERRY_LINK_FMT}>,fmt::fmt,fmt::fmt-header-only>
  Threads::Threads ${CMAKE_DL_LIBS})
file(CONFIGURE OUTPUT version/ferry_version.hpp CONTENT "#define FERRY_VERSION \"@PROJECT_VERSION@\"\n" @ONLY)
target_include_directories(ferry_support PUBLIC . "${CMAKE_CURRENT_BINARY_DIR}/version")

set(fatbin "${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin")
ferry_add_fatbin("${fatbin}" "${CMAKE_CURRENT_SOURCE_DIR}/gpu/cuda/kernels.cu")
set(bundle "${CMAKE_CURRENT_BINARY_DIR}/kernels.hipfb")
ferry_add_hip_bundle("${bundle}" "${CMAKE_CURRENT_SOURCE_DIR}/gpu/hip/kernels.hip")
add_library(ferry_kernel_images OBJECT kernel_images.cpp)
target_compile_definitions(ferry_kernel_images PRIVATE FERRY_FATBIN="${fatbin}" FERRY_HIP_BUNDLE="${bundle}")
set_source_files_properties(kernel_images.cpp PROPERTIES OBJECT_DEPENDS "${fatbin};${bundle}" SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(ferry_kernel_images PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)

ferry_layer(ferry_gpu gpu ferry_support)
target_link_libraries(ferry_gpu PRIVATE ferry_cuda_headers)

ferry_layer(ferry_layout layout ferry_gpu)
ferry_layer(ferry_report report ferry_support)

# What the host MPI says of GPU memory, for the tools and tests. It names no MPI type.
add_library(ferry_gpu_claim STATIC EXCLUDE_FROM_ALL compat/gpu_claim.cpp compat/loaded.cpp compat/ucx.cpp compat/ucx_cache.cpp)
target_link_libraries(ferry_gpu_claim PUBLIC ferry_support)

# The layers above name MPI's types, and so are built once for each ABI.
file(GLOB_RECURSE by_hand CONFIGURE_DEPENDS compat/*.cpp datatype/*.cpp runtime/*.cpp staging/*.cpp transport/*.cpp
  p2p/*.cpp coll/*.cpp rma/*.cpp io/*.cpp mpi/*.cpp)
list(GET FERRY_LIBRARY_ABIS 0 first_abi)
foreach(abi IN LISTS FERRY_LIBRARY_ABIS)
  if(FERRY_OPTIMIZE_FIRST_ABI_ONLY AND NOT abi STREQUAL first_abi)
    add_compile_options(-O0)
  elseif(FERRY_QUICK)
    add_compile_options(-O1)
  endif()
  set(here "${CMAKE_CURRENT_SOURCE_DIR}/mpi")
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/entry_points_${abi}")
  set(supplement "${CMAKE_CURRENT_BINARY_DIR}/${abi}/mpi_supplement.hpp")
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${abi}")
  add_custom_command(OUTPUT "${generated}.cpp" "${supplement}"
    COMMAND "${CMAKE_CXX_COMPILER}" -E -P -w -x c++ ${FERRY_${abi}_FLAGS}
      "${here}/declarations.hpp" -o "${generated}.ii"
    COMMAND "${Python3_EXECUTABLE}" -B "${here}/generate.py" "${here}/calls.txt" "${here}/newer_calls.txt"
      "${generated}.ii" "${generated}.cpp" "${supplement}"
    DEPENDS mpi/generate.py mpi/header.py mpi/calls.txt mpi/newer_calls.txt mpi/declarations.hpp VERBATIM)

  add_library(ferry-${abi} SHARED ${by_hand} "${generated}.cpp" "${supplement}")
  ferry_precompile(ferry-${abi})
  target_include_directories(ferry-${abi} PUBLIC "${PROJECT_SOURCE_DIR}/include" PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${abi}")
  target_link_libraries(ferry-${abi} PRIVATE ferry_kernel_images ferry_layout ferry_report ferry_mpi_headers_${abi})
  target_link_options(ferry-${abi} PRIVATE "LINKER:--version-script=${here}/exports.map" "LINKER:-z,lazy")
  set_target_properties(ferry-${abi} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib"
    SOVERSION ${FERRY_SOVERSION})
endforeach()

# MPIs with MPICH's ABI or the standard one go by several sonames, so those libraries name none, and
# use whichever the program has. Open MPI has one soname.
if(openmpi IN_LIST FERRY_ABIS)
  target_link_libraries(ferry-openmpi PRIVATE ferry_mpi_openmpi)
endif()
