file(GLOB_RECURSE kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cl *.h)
list(REMOVE_ITEM kernels sources.h)
add_custom_command(
  OUTPUT sources.cc
  COMMAND ${CMAKE_COMMAND} "-DKERNELS=${kernels}" -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/sources.cc
          -P embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${kernels} embed.cmake
  VERBATIM)
add_library(clserve_kernels STATIC sources.cc)
set_target_properties(clserve_kernels PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(clserve_kernels PUBLIC clserve_common)
