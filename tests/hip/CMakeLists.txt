# The suite's programs allocate through the simulator's CUDA calls, while Ferry sees them through its HIP face.
set(on_hip FERRY_GPU=hip FERRY_SIM_DEVICES=2 ${small})
if(FERRY_HIP_KERNELS)
  ferry_mpi_test(${abi} hip-messages FILTER ${messages}:${types} RANKS 2 SETTINGS ${on_hip})
  ferry_mpi_test(${abi} hip-collectives FILTER ${collectives} RANKS 2 SETTINGS ${on_hip} FLAGS --spread)
  ferry_mpi_test(${abi} hip-windows FILTER ${windows} RANKS 2 SETTINGS ${on_hip})
  ferry_mpi_test(${abi} hip-polling FILTER Concurrent.*:${enqueued} RANKS 2
    SETTINGS ${on_hip} FERRY_SIM_MPS=on FERRY_KERNEL_WAIT=5s FERRY_WAIT_LIMIT=4s FLAGS --spread)
  file(CREATE_LINK ../fake/libnccl.so.2 "${CMAKE_CURRENT_BINARY_DIR}/librccl.so.1" SYMBOLIC)
  ferry_mpi_test(${abi} hip-fake-rccl FILTER Nccl.RunsOn* RANKS 2
    SETTINGS FERRY_GPU=hip FERRY_SIM_DEVICES=2 FERRY_NCCL=on "LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}" FLAGS --threads)
endif()

if(FERRY_HIP_INCLUDE)
  add_library(hip_declarations OBJECT declarations.cpp)
  target_include_directories(hip_declarations PRIVATE "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(hip_declarations PRIVATE ferry_support ferry_hip_headers)
endif()

add_executable(kernel-arguments arguments.cpp)
target_link_libraries(kernel-arguments PRIVATE ferry_support)
add_test(NAME ${abi}.hip COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/hip_test.py" "${PROJECT_BINARY_DIR}" ${abi})
set_tests_properties(${abi}.hip PROPERTIES TIMEOUT 300 PROCESSORS 2 SKIP_RETURN_CODE 77
  ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/command")
