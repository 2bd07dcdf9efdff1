# Plain MPI programs: none of them links Ferry.
foreach(abi IN LISTS FERRY_ABIS)
  add_executable(demo-${abi} demo.cpp)
  target_link_libraries(demo-${abi} PRIVATE ferry_mpi_${abi} ferry_cudart)
endforeach()
