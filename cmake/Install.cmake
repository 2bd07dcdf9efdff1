# The installed tree has the shape of the build folder's bin/ and lib/. The command and the libraries
# find each other by that shape, so GNUInstallDirs does not apply. The target `product` builds just this.
include(CMakePackageConfigHelpers)
add_custom_target(product)

# Installs each target of `folder`, or below it, that is built into bin/ or lib/.
function(ferry_install_from folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    foreach(kind RUNTIME LIBRARY)
      get_target_property(output ${target} ${kind}_OUTPUT_DIRECTORY)
      cmake_path(RELATIVE_PATH output BASE_DIRECTORY "${PROJECT_BINARY_DIR}")
      if(output MATCHES "^(bin|lib)(/|$)")
        # The folder of an MPI outside the loader's path stays on as a last resort.
        set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
        # The linker needs the library's name without a version, and so do the programs of release 0.1.
        set(namelink NAMELINK_SKIP)
        if(output STREQUAL lib)
          set(namelink "")
        endif()
        install(TARGETS ${target} RUNTIME DESTINATION "${output}" LIBRARY DESTINATION "${output}" ${namelink})
        add_dependencies(product ${target})
      endif()
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(child IN LISTS children)
    ferry_install_from("${child}")
  endforeach()
endfunction()

ferry_install_from("${PROJECT_SOURCE_DIR}")
install(DIRECTORY include/ferry DESTINATION include)
install(FILES LICENSE README.md CHANGELOG.md DESTINATION share/doc/ferry)
install(FILES VERSION DESTINATION share/ferry)
install(DIRECTORY docs DESTINATION share/doc/ferry)

set(package "${PROJECT_BINARY_DIR}/package")
configure_package_config_file(cmake/FerryConfig.cmake.in "${package}/FerryConfig.cmake"
  INSTALL_DESTINATION lib/cmake/Ferry NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file("${package}/FerryConfigVersion.cmake" COMPATIBILITY AnyNewerVersion)
install(FILES "${package}/FerryConfig.cmake" "${package}/FerryConfigVersion.cmake" DESTINATION lib/cmake/Ferry)

configure_file(cmake/modulefile.in "${package}/modulefile" @ONLY)
install(FILES "${package}/modulefile" DESTINATION share/modulefiles/ferry RENAME ${PROJECT_VERSION})

foreach(abi IN LISTS FERRY_LIBRARY_ABIS)
  configure_file(cmake/ferry.pc.in "${package}/ferry-${abi}.pc" @ONLY)
  install(FILES "${package}/ferry-${abi}.pc" DESTINATION lib/pkgconfig)
endforeach()
