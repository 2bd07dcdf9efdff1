# Ferry against the bare MPI. Without a helper thread, every call is staged.
set(call_table "TEST_CALL_TABLE=${PROJECT_SOURCE_DIR}/src/mpi/calls.txt")
foreach(abi IN LISTS FERRY_ABIS)
  ferry_mpi_test(${abi} differential FILTER Differential.Drawn* RANKS 2 SETTINGS ${call_table} ${small} SANITIZE)
  ferry_mpi_test(${abi} differential-nodes FILTER Differential.* RANKS 2 SETTINGS ${call_table} TEST_SEED=2 FERRY_RANKS_PER_NODE=1)
  ferry_mpi_test(${abi} differential-no-helper FILTER Differential.Padded* RANKS 2 SETTINGS ${call_table} FERRY_HELPER_THREAD=off)
endforeach()
