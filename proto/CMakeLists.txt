# Messages only: the server and the client both use gRPC's generic API, so no stubs are generated.
file(GLOB_RECURSE protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
list(TRANSFORM protos REPLACE "\\.proto$" ".pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM protos REPLACE "\\.proto$" ".pb.h" OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. ${protos}
  DEPENDS ${protos})
add_custom_target(clserve_generated_headers DEPENDS ${headers})

add_library(clserve_messages STATIC ${sources})
add_dependencies(clserve_messages clserve_generated_headers)
set_target_properties(clserve_messages PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(clserve_messages SYSTEM
                           PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(clserve_messages PUBLIC protobuf::libprotobuf)

clserve_library(clserve_wire . clserve_common clserve_messages gRPC::grpc++)
