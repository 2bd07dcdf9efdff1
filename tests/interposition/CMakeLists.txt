# Jobs in which Ferry could be passed by, or is not alone.
if(FERRY_SANITIZE)
  return()
endif()
add_compile_options(-O0)
set(CMAKE_CXX_VISIBILITY_PRESET default)
add_link_options(LINKER:--no-as-needed)

foreach(abi IN LISTS FERRY_ABIS)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${abi}")
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${abi}")
  foreach(part lookup_profiler ring)
    add_library(${part}-${abi} OBJECT ${part}.cpp)
    target_link_libraries(${part}-${abi} PUBLIC ferry_mpi_headers_${abi} ferry_cudart ${CMAKE_DL_LIBS})
  endforeach()
  add_library(lookup-${abi} SHARED)
  target_link_libraries(lookup-${abi} PRIVATE lookup_profiler-${abi})
  # The same, with its wrappers under their PMPI names too.
  add_library(aliased-${abi} SHARED)
  target_link_libraries(aliased-${abi} PRIVATE lookup_profiler-${abi})
  foreach(call Init Sendrecv Finalize)
    target_link_options(aliased-${abi} PRIVATE LINKER:--defsym=PMPI_${call}=MPI_${call})
  endforeach()

  foreach(profiler fake_profiler_${abi} lookup_profiler-${abi} lookup-${abi} aliased-${abi})
    add_executable(ring-with-${profiler})
    target_link_libraries(ring-with-${profiler} PRIVATE ring-${abi} ${profiler} ferry_mpi_${abi})
  endforeach()
  target_link_options(ring-with-aliased-${abi} PRIVATE LINKER:-z,now)
  target_link_options(lookup-${abi} PRIVATE LINKER:--hash-style=sysv)
  add_executable(ring-alone-${abi})
  target_link_libraries(ring-alone-${abi} PRIVATE ring-${abi} ferry_mpi_${abi})

  add_executable(loader-${abi} loader.cpp)
  target_link_libraries(loader-${abi} PRIVATE ferry_mpi_headers_${abi} ferry_cudart ${CMAKE_DL_LIBS})
  set_target_properties(loader-${abi} PROPERTIES BUILD_RPATH "$ORIGIN/plugins")
  add_executable(newer-calls-${abi} newer_calls.cpp)
  target_link_libraries(newer-calls-${abi} PRIVATE ferry_mpi_${abi} ferry_cudart ${CMAKE_DL_LIBS})
  add_executable(outsider-${abi} outsider.cpp)
  target_link_libraries(outsider-${abi} PRIVATE ferry_mpi_${abi})

  add_test(NAME ${abi}.interposition COMMAND Python3::Interpreter -B
    "${CMAKE_CURRENT_SOURCE_DIR}/interposition_test.py" "${PROJECT_BINARY_DIR}" ${abi})
  set(variables "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/command" "MPIFORT=${FERRY_${abi}_FORTRAN}"
    "LIBMPI=${FERRY_${abi}_LIBRARY}" "STANDARD_LIBMPI=${FERRY_standard_LIBRARY}")
  add_test(NAME ${abi}.versions COMMAND Python3::Interpreter -B
    "${CMAKE_CURRENT_SOURCE_DIR}/versions_test.py" "${PROJECT_BINARY_DIR}" ${abi})
  set_tests_properties(${abi}.interposition ${abi}.versions PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 ENVIRONMENT "${variables}")
endforeach()
