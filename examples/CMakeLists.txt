# Plain MPI programs, which do not link Ferry.
ferry_compile_cuda(halo_kernel halo/gpu_grid.cu)
add_library(halo_on_host OBJECT halo/gpu_grid.cu)
set_source_files_properties(halo/gpu_grid.cu PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(halo_on_host PRIVATE ferry_cuda_headers)

foreach(abi IN LISTS FERRY_ABIS)
  add_executable(demo-${abi} demo.cpp)
  add_library(halo_main_${abi} OBJECT halo/main.cpp)
  add_executable(halo-${abi} $<TARGET_OBJECTS:halo_main_${abi}> "${halo_kernel}")
  add_executable(halo-simulated-${abi} $<TARGET_OBJECTS:halo_main_${abi}> $<TARGET_OBJECTS:halo_on_host>)
  set_target_properties(halo-${abi} halo-simulated-${abi} PROPERTIES LINKER_LANGUAGE CXX)
  foreach(target demo-${abi} halo_main_${abi} halo-${abi} halo-simulated-${abi})
    target_link_libraries(${target} PRIVATE ferry_mpi_${abi} ferry_cudart)
  endforeach()
endforeach()

# The tiles are a header, so these too run under `ferry run`. The product needs a real GPU.
list(GET FERRY_ABIS 0 abi)
function(ferry_tile_example target source)
  add_executable(${target} ${source})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(${target} PRIVATE ferry_mpi_${abi} ferry_cudart ${ARGN})
endfunction()

ferry_tile_example(tile-send tile_send.cpp)
cmake_path(GET FERRY_CUDART PARENT_PATH cuda_libraries)
find_library(FERRY_CUBLAS cublas HINTS "${cuda_libraries}")
if(FERRY_CUBLAS)
  ferry_tile_example(summa summa/main.cpp "${FERRY_CUBLAS}")
endif()

# The simulator lends the linker HIP's symbols.
if(FERRY_HIP_INCLUDE)
  add_executable(hip-ring hip/ring.cpp)
  target_link_libraries(hip-ring PRIVATE ferry_mpi_${abi} ferry_hip_headers ferry_simulator_hip)
endif()

# This one calls ferry_enqueue_on, and so links Ferry. It needs a real GPU.
ferry_compile_cuda(cg_kernels cg/slab.cu)
foreach(abi IN LISTS FERRY_ABIS)
  add_executable(cg-${abi} cg/main.cpp "${cg_kernels}")
  target_link_libraries(cg-${abi} PRIVATE ferry-${abi} ferry_mpi_${abi} ferry_cudart)
endforeach()
