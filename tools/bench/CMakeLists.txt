# A plain MPI program with kernels of its own, so it needs a real GPU.
list(GET FERRY_ABIS 0 abi)
ferry_compile_cuda(object pack.cu ${FERRY_${abi}_FLAGS})
add_executable(pack-bench "${object}")
set_target_properties(pack-bench PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(pack-bench PRIVATE ferry_mpi_${abi} ferry_cudart)

add_executable(collectives-bench collectives.cpp)
target_link_libraries(collectives-bench PRIVATE ferry_mpi_${abi} ferry_cudart)
