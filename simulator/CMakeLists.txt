# It has the driver's soname, so once it is preloaded every dlopen of the driver finds it. It lives
# in a folder of its own, where no library search path will.
add_library(ferry_simulator SHARED
  allocation_calls.cpp capture.cpp context.cpp copies.cpp entry.cpp event.cpp graph.cpp kernels.cpp memory.cpp
  pools.cpp runtime.cpp stream.cpp stream_memory.cpp user_object.cpp virtual_memory.cpp)
target_link_libraries(ferry_simulator PRIVATE ferry_support ferry_cuda_headers Threads::Threads)
target_include_directories(ferry_simulator PRIVATE "${PROJECT_SOURCE_DIR}/tools")
target_compile_options(ferry_simulator PRIVATE -fno-strict-aliasing)
target_link_options(ferry_simulator PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-Bsymbolic")
set_target_properties(ferry_simulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/ferry-simulator")

add_library(ferry_simulator_hip SHARED hip/runtime.cpp)
target_link_libraries(ferry_simulator_hip PRIVATE ferry_simulator ferry_support ferry_cuda_headers)
target_link_options(ferry_simulator_hip PRIVATE "LINKER:-Bsymbolic")
set_target_properties(ferry_simulator_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6 INSTALL_RPATH $ORIGIN
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/ferry-simulator")
