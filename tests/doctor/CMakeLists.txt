# Little of the doctor depends on the ABI, so all but the first get one test.
list(GET FERRY_ABIS 0 first)
add_library(fake_pretender SHARED pretender.cpp)
set_target_properties(fake_pretender PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(fake_pretender PRIVATE ferry_mpi_headers_${first} ${CMAKE_DL_LIBS})

foreach(abi IN LISTS FERRY_LIBRARY_ABIS)
  set(only Smoke)
  if(abi STREQUAL first)
    set(only "")
  endif()
  add_test(NAME ${abi}.doctor COMMAND Python3::Interpreter -B
    "${CMAKE_CURRENT_SOURCE_DIR}/doctor_test.py" "${PROJECT_BINARY_DIR}" ${abi} ${only})
  set_tests_properties(${abi}.doctor PROPERTIES TIMEOUT 300
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/command")
endforeach()
