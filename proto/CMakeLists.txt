# Messages only: the server and the client both use gRPC's generic API, so no stubs are generated.
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
file(GLOB own_protos CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} clserve/v1/*.proto)
set(protos ${own_protos} grpc/health/v1/health.proto grpc/reflection/v1alpha/reflection.proto)
list(TRANSFORM protos REPLACE "\\.proto$" ".pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM protos REPLACE "\\.proto$" ".pb.h" OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} -I${GRPC_PROTO_DIR} --cpp_out=. ${protos}
  DEPENDS ${own_protos})
add_custom_target(clserve_generated_headers DEPENDS ${headers})

add_library(clserve_messages STATIC ${sources})
add_dependencies(clserve_messages clserve_generated_headers)
set_target_properties(clserve_messages PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(clserve_messages SYSTEM
                           PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(clserve_messages PUBLIC protobuf::libprotobuf)

clserve_library(clserve_wire . clserve_common clserve_messages gRPC::grpc++)
