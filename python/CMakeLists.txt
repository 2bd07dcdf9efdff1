# The wheel: Ferry's installed tree inside the package `ferry`, and a script that starts the command.
cmake_minimum_required(VERSION 3.22)
project(FerryWheel LANGUAGES NONE)

set(FERRY_TREE "" CACHE PATH "An installed tree to pack, in place of building one")
if(FERRY_TREE)
  add_custom_target(product)
  install(DIRECTORY "${FERRY_TREE}/" DESTINATION . USE_SOURCE_PERMISSIONS)
else()
  enable_language(CXX)
  add_subdirectory(.. ferry)
endif()

install(PROGRAMS scripts/ferry DESTINATION "${SKBUILD_SCRIPTS_DIR}")
