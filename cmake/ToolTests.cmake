# ferry_tool_tests(TOOL [PROPERTY VALUE]...) runs TOOL_test.py of the current folder. Little of a tool
# depends on the MPI, so the first ABI gets every test and the others get one.
function(ferry_tool_tests tool)
  list(GET FERRY_ABIS 0 first)
  foreach(abi IN LISTS FERRY_LIBRARY_ABIS)
    set(cases Smoke)
    if(abi STREQUAL first)
      set(cases "")
    endif()
    add_test(NAME ${abi}.${tool} COMMAND Python3::Interpreter -B
      "${CMAKE_CURRENT_SOURCE_DIR}/${tool}_test.py" "${PROJECT_BINARY_DIR}" ${abi} ${cases})
    set_tests_properties(${abi}.${tool} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 ${ARGN}
      ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/command")
  endforeach()
endfunction()
