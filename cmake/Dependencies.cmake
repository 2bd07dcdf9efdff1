# The libraries that the build needs. All that are missing are named at once, since pip installs none.
find_package(Threads REQUIRED)
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

set(missing_names "")
set(missing_packages "")
macro(ferry_need name debian_package)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_names ${name})
    string(APPEND missing_packages " ${debian_package}")
  endif()
endmacro()

ferry_need(fmt libfmt-dev)
ferry_need(CLI11 libcli11-dev)
if((FERRY_DOCTOR OR FERRY_BENCH) AND NOT FERRY_SANITIZE)
  ferry_need(nlohmann_json nlohmann-json3-dev 3.9)
endif()
if(missing_names)
  list(JOIN missing_names ", " missing_names)
  message(FATAL_ERROR "Ferry needs these C++ libraries, and did not find them: ${missing_names}. "
    "Add their prefixes to CMAKE_PREFIX_PATH or, on Debian and Ubuntu, run:\n"
    "  sudo apt-get install${missing_packages}")
endif()
