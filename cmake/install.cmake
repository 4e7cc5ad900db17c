# Component "runtime" is the programs and the protos, and "development" the C++ client library.
include(CMakePackageConfigHelpers)

install(TARGETS clserved clserve clserve-load COMPONENT runtime)
install(DIRECTORY proto/clserve DESTINATION ${CMAKE_INSTALL_DATADIR}/clserve/proto COMPONENT runtime)

foreach(library IN ITEMS client wire messages common)
  set_target_properties(clserve_${library} PROPERTIES EXPORT_NAME ${library})
  install(TARGETS clserve_${library} EXPORT clserve COMPONENT development
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()

# The headers go under clserve/, so that they cannot clash with a caller's own common/.
foreach(header IN ITEMS client/cpp/arguments.h client/cpp/client.h client/cpp/pipeline.h
        client/cpp/results.h common/array_options.h
        common/bytes.h common/data_type.h common/exact_number.h
        common/execution.h common/index_info.h common/index_rows.h common/npy.h common/options.h common/series.h
        common/tensor.h)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(REPLACE "#include \"common/" "#include \"clserve/" text "${text}")
  string(REPLACE "#include \"client/cpp/" "#include \"clserve/" text "${text}")
  file(GENERATE OUTPUT include/clserve/${name} CONTENT "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  install(FILES ${PROJECT_BINARY_DIR}/include/clserve/${name}
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/clserve COMPONENT development)
endforeach()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/clserve)
install(EXPORT clserve NAMESPACE clserve:: FILE clserve-targets.cmake DESTINATION ${package_dir}
        COMPONENT development)
configure_package_config_file(cmake/install-config.cmake.in clserve-config.cmake
                              INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_DATADIR)
write_basic_package_version_file(clserve-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/clserve-config.cmake
              ${PROJECT_BINARY_DIR}/clserve-config-version.cmake
        DESTINATION ${package_dir} COMPONENT development)
