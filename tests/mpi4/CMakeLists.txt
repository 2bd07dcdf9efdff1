# What MPI 4 and later add, for each MPI that has it; and the few tests of the standard ABI's library.
include(CheckCXXSourceCompiles)
if(NOT FERRY_SANITIZE)
  add_compile_options(-O0)
endif()

function(ferry_mpi_has result abi expression)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(CMAKE_REQUIRED_DEFINITIONS ${FERRY_${abi}_FLAGS})
  set(CMAKE_REQUIRED_QUIET ON)
  unset(${result} CACHE)
  check_cxx_source_compiles("#include <mpi.h>\nstatic_assert(${expression});" ${result})
endfunction()

# A process can start MPI_COMM_WORLD only once, so each scenario is a job of its own.
function(ferry_scenarios abi)
  foreach(scenario IN LISTS ARGN)
    add_test(NAME ${abi}.${scenario} COMMAND "${PROJECT_SOURCE_DIR}/scripts/launch" "${PROJECT_BINARY_DIR}" ${abi} 2
      $<TARGET_FILE:scenarios-${abi}> ${scenario})
    set_tests_properties(${abi}.${scenario} PROPERTIES TIMEOUT 100 PROCESSORS 2 LABELS sanitize)
  endforeach()
endfunction()

foreach(abi IN LISTS FERRY_LIBRARY_ABIS)
  ferry_mpi_has(has_sessions ${abi} "sizeof(MPI_Session) > 0")
  ferry_mpi_has(has_4_1 ${abi} "MPI_VERSION * 10 + MPI_SUBVERSION >= 41")
  if(NOT has_sessions)
    continue()
  endif()
  add_executable(scenarios-${abi} common.cpp traffic.cpp sessions.cpp ../harness/leaks.cpp)
  target_include_directories(scenarios-${abi} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(scenarios-${abi} PRIVATE ferry_mpi_${abi} ferry_cudart ${CMAKE_DL_LIBS})
  add_dependencies(scenarios-${abi} ferry-${abi} ferry_simulator ferry)
  ferry_scenarios(${abi} sessions-alone sessions-before-init sessions-beside-init sessions-after-finalize)
  if(has_4_1)
    target_sources(scenarios-${abi} PRIVATE memory_kinds.cpp peeking.cpp)
    ferry_scenarios(${abi} memory-kinds peeking)
    ferry_scenarios(${abi} sessions-again) # MPICH 4.0 and Open MPI 5.0 crash when they start again
  endif()
endforeach()

if(NOT standard IN_LIST FERRY_LIBRARY_ABIS OR standard IN_LIST FERRY_ABIS)
  return()
endif()

add_library(fake_profiler_standard SHARED ../fakes/profiler.cpp)
set_target_properties(fake_profiler_standard PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ..)
target_link_libraries(fake_profiler_standard PRIVATE ferry_mpi_standard)
foreach(program lifetime mixed)
  add_executable(${program}-standard ../command/${program}.cpp)
  set_target_properties(${program}-standard PROPERTIES RUNTIME_OUTPUT_DIRECTORY ..)
  target_link_libraries(${program}-standard PRIVATE ferry_mpi_standard ferry_cudart ${CMAKE_DL_LIBS})
endforeach()
foreach(script coverage standard)
  add_test(NAME standard.${script} COMMAND Python3::Interpreter -B
    "${PROJECT_SOURCE_DIR}/tests/command/${script}_test.py" "${PROJECT_BINARY_DIR}" standard)
  set_tests_properties(standard.${script} PROPERTIES TIMEOUT 300 PROCESSORS 2 SKIP_RETURN_CODE 77 ENVIRONMENT
    "CUDART=${FERRY_CUDART};MPIFORT=${FERRY_standard_FORTRAN}")
endforeach()
