# The wheel: Ferry's installed tree inside the package `ferry`, and a script that starts the command.
cmake_minimum_required(VERSION 3.22)
project(FerryWheel LANGUAGES NONE)

set(FERRY_PREBUILT "" CACHE PATH "A finished build folder to pack, in place of building again")
if(NOT FERRY_PREBUILT)
  enable_language(CXX)
  add_subdirectory(.. ferry)
elseif(EXISTS "${FERRY_PREBUILT}/cmake_install.cmake")
  add_custom_target(product)
  install(SCRIPT "${FERRY_PREBUILT}/cmake_install.cmake")
else()
  message(FATAL_ERROR "FERRY_PREBUILT names ${FERRY_PREBUILT}, which is not a build folder of Ferry's.")
endif()

install(PROGRAMS scripts/ferry DESTINATION "${SKBUILD_SCRIPTS_DIR}")
