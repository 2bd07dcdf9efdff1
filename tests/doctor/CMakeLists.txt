list(GET FERRY_ABIS 0 first)
add_library(fake_pretender SHARED pretender.cpp)
set_target_properties(fake_pretender PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(fake_pretender PRIVATE ferry_mpi_headers_${first} ${CMAKE_DL_LIBS})

ferry_tool_tests(doctor)
