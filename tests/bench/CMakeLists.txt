list(GET FERRY_ABIS 0 first)
add_library(fake_lossy SHARED lossy_mpi.cpp)
set_target_properties(fake_lossy PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(fake_lossy PRIVATE ferry_mpi_${first})

ferry_tool_tests(bench PROCESSORS 2)
