list(GET FERRY_ABIS 0 first)
add_library(released_headers OBJECT released.cpp)
target_include_directories(released_headers PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(released_headers PRIVATE ferry_mpi_headers_${first} ferry_cuda_headers)

ferry_tool_tests(surface PROCESSORS 2)
