# A plain MPI program with kernels of its own, so it needs a real GPU.
list(GET FERRY_ABIS 0 abi)
list(TRANSFORM FERRY_${abi}_INCLUDES PREPEND -I OUTPUT_VARIABLE include_flags)
ferry_compile_cuda(object pack.cu ${include_flags} -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX)
add_executable(pack-bench "${object}")
set_target_properties(pack-bench PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(pack-bench PRIVATE ferry_mpi_${abi} ferry_cudart)

add_executable(collectives-bench collectives.cpp)
target_link_libraries(collectives-bench PRIVATE ferry_mpi_${abi} ferry_cudart)
