# A plain MPI program with kernels of its own, so it needs a real GPU.
list(GET FERRY_ABIS 0 abi)
ferry_compile_cuda(object pack.cu ${FERRY_${abi}_FLAGS})
add_executable(pack-bench "${object}")
set_target_properties(pack-bench PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(pack-bench PRIVATE ferry_mpi_${abi} ferry_cudart)

foreach(name collectives startup)
  add_executable(${name}-bench ${name}.cpp)
  target_link_libraries(${name}-bench PRIVATE ferry_mpi_${abi} ferry_cudart)
endforeach()

# `ferry bench` and `ferry tune`. All that names no MPI type is in core/ and tune/, and is compiled once.
find_package(nlohmann_json 3.9 REQUIRED)
file(GLOB core_sources CONFIGURE_DEPENDS core/*.cpp tune/*.cpp)
add_library(ferry_bench STATIC ${core_sources})
target_include_directories(ferry_bench PUBLIC . PRIVATE "${PROJECT_SOURCE_DIR}/src")
set(fatbin "${CMAKE_CURRENT_BINARY_DIR}/add_kernel.fatbin")
ferry_add_fatbin("${fatbin}" "${CMAKE_CURRENT_SOURCE_DIR}/core/add_kernel.cu")
set(bundle "${CMAKE_CURRENT_BINARY_DIR}/add_kernel.hipfb")
ferry_add_hip_bundle("${bundle}" "${CMAKE_CURRENT_SOURCE_DIR}/core/add_kernel.hip" core/add_kernel.hpp)
target_compile_definitions(ferry_bench PRIVATE FERRY_FATBIN="${fatbin}" FERRY_HIP_BUNDLE="${bundle}")
set_source_files_properties(core/hip_driver.cpp PROPERTIES OBJECT_DEPENDS "${bundle}" SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(core/cuda_driver.cpp PROPERTIES OBJECT_DEPENDS "${fatbin}" SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(ferry_bench PRIVATE ferry_gpu_claim ferry_gpu CLI11::CLI11 nlohmann_json::nlohmann_json ferry_cuda_headers ${CMAKE_DL_LIBS})
# Its timed loops only call MPI, and optimising CLI11 and the JSON library would double the build.
target_compile_options(ferry_bench PRIVATE -Og -g0)

foreach(abi IN LISTS FERRY_LIBRARY_ABIS)
  add_executable(bench-${abi} mpi/main.cpp mpi/trial_job.cpp mpi/world.cpp)
  target_link_libraries(bench-${abi} PRIVATE ferry_bench ferry_mpi_${abi})
  # With DT_RUNPATH in place of DT_RPATH, LD_LIBRARY_PATH can choose another MPI of that ABI.
  target_link_options(bench-${abi} PRIVATE LINKER:--enable-new-dtags)
  set_target_properties(bench-${abi} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/ferry")
endforeach()

if(FERRY_TESTS)
  enable_testing()
  add_subdirectory("${PROJECT_SOURCE_DIR}/tests/bench" "${PROJECT_BINARY_DIR}/tests/bench")
  add_subdirectory("${PROJECT_SOURCE_DIR}/tests/tune" "${PROJECT_BINARY_DIR}/tests/tune")
endif()
