# Little of `ferry bench` depends on the MPI, so one ABI gets every test and the others get one.
list(GET FERRY_ABIS 0 first)
add_library(fake_lossy SHARED lossy_mpi.cpp)
set_target_properties(fake_lossy PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(fake_lossy PRIVATE ferry_mpi_${first})

foreach(abi IN LISTS FERRY_LIBRARY_ABIS)
  set(cases Smoke)
  if(abi STREQUAL first)
    set(cases "")
  endif()
  add_test(NAME ${abi}.bench COMMAND Python3::Interpreter -B
    "${CMAKE_CURRENT_SOURCE_DIR}/bench_test.py" "${PROJECT_BINARY_DIR}" ${abi} ${cases})
  set_tests_properties(${abi}.bench PROPERTIES TIMEOUT 300 PROCESSORS 2
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/command")
endforeach()
