# CFITSIO and HDF5 bring some forty shared libraries with them, and loading those would slow every
# command. So each reader is a module, which clserve loads when it meets such a file. It looks in
# ../lib/clserve from its own folder, in the build tree and after installation alike.
pkg_check_modules(CFITSIO REQUIRED IMPORTED_TARGET cfitsio)
find_package(HDF5 REQUIRED COMPONENTS C HL)

add_library(clserve_fits MODULE fits.cc)
target_link_libraries(clserve_fits PRIVATE PkgConfig::CFITSIO)
add_library(clserve_hdf5 MODULE hdf5.cc)
target_link_libraries(clserve_hdf5 PRIVATE hdf5::hdf5 hdf5::hdf5_hl)

cmake_path(SET destination NORMALIZE ${CMAKE_INSTALL_BINDIR}/../lib/clserve)
foreach(format IN ITEMS fits hdf5)
  target_include_directories(clserve_${format} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(clserve_${format} PROPERTIES
                        OUTPUT_NAME ${format} PREFIX "" CXX_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/clserve)
  add_dependencies(clserve clserve_${format})
  install(TARGETS clserve_${format} DESTINATION ${destination} COMPONENT runtime)
endforeach()
