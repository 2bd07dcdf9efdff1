# What Ferry assumes of NCCL, UCX and GPU-aware MPIs, over fakes that behave as their sources do.
if(FERRY_SANITIZE)
  return()
endif()

ferry_fake(claiming_mpich claiming_mpi.cpp)
target_compile_definitions(claiming_mpich PRIVATE FAKE_MPICH)
ferry_fake(claiming_open_mpi claiming_mpi.cpp)
target_compile_definitions(claiming_open_mpi PRIVATE FAKE_OPEN_MPI)
ferry_fake(claiming_other claiming_mpi.cpp)
ferry_fake(uct_cuda-libucp ucx.cpp)
target_compile_definitions(uct_cuda-libucp PRIVATE FAKE_UCP)
ferry_fake(gdrapi claiming_mpi.cpp) # only its name matters
set(foreign_fakes claiming_mpich claiming_open_mpi claiming_other uct_cuda-libucp gdrapi)
set_target_properties(${foreign_fakes} PROPERTIES LIBRARY_OUTPUT_DIRECTORY foreign)

add_dependencies(unit_tests ${foreign_fakes})
target_sources(unit_tests PRIVATE unit/gpu_claim_test.cpp)
target_link_libraries(unit_tests PRIVATE ferry_gpu_claim)
target_compile_definitions(unit_tests PRIVATE FERRY_FAKES="${CMAKE_CURRENT_BINARY_DIR}/foreign")

list(GET FERRY_ABIS 0 abi)
set(native_nodes FERRY_NATIVE=on FERRY_RANKS_PER_NODE=1 LD_PRELOAD=$<TARGET_FILE:fake_aware_${abi}>)
ferry_mpi_test(${abi} native-broadcast FILTER NativeBroadcast.* RANKS 3
  SETTINGS ${small} ${native_nodes} FERRY_SIM_DEVICES=2 FLAGS --aware-mpi)
ferry_mpi_test(${abi} nccl-without-card FILTER NcclBetweenNodes.* RANKS 2
  SETTINGS ${with_fake_nccl} ${native_nodes} FERRY_NCCL=auto FLAGS --threads --spread)
ferry_mpi_test(${abi} nccl-beside-card FILTER NcclBetweenNodes.* RANKS 2
  SETTINGS ${with_fake_nccl} ${native_nodes} FERRY_NCCL=auto TEST_RDMA_CARD=1 FLAGS --threads --spread)
