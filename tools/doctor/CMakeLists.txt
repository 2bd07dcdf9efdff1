# Nothing here needs speed, and optimising it would double its build time.
add_compile_options(-O0)

add_library(ferry_doctor STATIC
  child.cpp examination.cpp exercise.cpp job_checks.cpp json.cpp launch_checks.cpp machine_checks.cpp mpi_checks.cpp
  report.cpp start.cpp terminal.cpp transfers.cpp trial.cpp tuned_file.cpp)
target_link_libraries(ferry_doctor PRIVATE ferry_launch ferry_gpu_claim nlohmann_json::nlohmann_json)

foreach(abi IN LISTS FERRY_LIBRARY_ABIS)
  add_executable(doctor-${abi} main.cpp)
  target_compile_definitions(doctor-${abi} PRIVATE FERRY_ABI="${abi}")
  target_link_libraries(doctor-${abi} PRIVATE ferry_doctor ferry_mpi_${abi})
  # With DT_RUNPATH in place of DT_RPATH, LD_LIBRARY_PATH chooses the MPI that is examined.
  target_link_options(doctor-${abi} PRIVATE LINKER:--enable-new-dtags)
  set_target_properties(doctor-${abi} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/ferry")
endforeach()
