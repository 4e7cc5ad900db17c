find_package(Eigen3 REQUIRED NO_MODULE)
find_package(OpenCL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

# The messages that indexes are stored with.
set(manifest index/storage/manifest)
add_custom_command(
  OUTPUT ${manifest}.pb.cc ${manifest}.pb.h
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. ${manifest}.proto
  DEPENDS ${manifest}.proto)
add_library(clserve_manifest STATIC ${manifest}.pb.cc)
add_dependencies(clserve_generated_headers clserve_manifest)
set_target_properties(clserve_manifest PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(clserve_manifest SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(clserve_manifest PUBLIC protobuf::libprotobuf)

# The messages that the servers of a group exchange.
set(part server/cluster/part)
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/group/${part}.pb.cc ${PROJECT_BINARY_DIR}/group/${part}.pb.h
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/group
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/proto -I${PROJECT_SOURCE_DIR}
          --cpp_out=${PROJECT_BINARY_DIR}/group ${part}.proto
  DEPENDS cluster/part.proto)
add_custom_target(clserve_part_header DEPENDS ${PROJECT_BINARY_DIR}/group/${part}.pb.h)
add_dependencies(clserve_generated_headers clserve_part_header)
add_library(clserve_part STATIC ${PROJECT_BINARY_DIR}/group/${part}.pb.cc)
set_target_properties(clserve_part PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(clserve_part SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/group)
target_link_libraries(clserve_part PUBLIC clserve_messages)

# Each folder may include only those above it here.
clserve_library(clserve_base base clserve_common absl::flat_hash_map absl::time absl::synchronization OpenSSL::Crypto)
target_compile_definitions(clserve_base PUBLIC CLSERVE_VERSION="${PROJECT_VERSION}")
clserve_library(clserve_metrics metrics clserve_base prometheus-cpp::pull)
clserve_library(clserve_opencl opencl clserve_base clserve_kernels OpenCL::OpenCL)
clserve_library(clserve_values values clserve_opencl)
clserve_library(clserve_labels labels clserve_base absl::flat_hash_set)
target_link_libraries(clserve_labels PRIVATE nlohmann_json::nlohmann_json)
clserve_library(clserve_ops ops clserve_values clserve_labels)
target_link_libraries(clserve_ops PRIVATE Eigen3::Eigen)
clserve_library(clserve_scheduler scheduler clserve_ops)
clserve_library(clserve_index index clserve_scheduler clserve_manifest PkgConfig::xxhash)
clserve_library(clserve_handles handles clserve_index)
clserve_library(clserve_shm shm clserve_opencl)
clserve_library(clserve_cluster cluster clserve_index clserve_part clserve_wire)
clserve_library(clserve_rpc rpc clserve_cluster clserve_handles clserve_shm clserve_metrics clserve_wire)
# Nothing refers to the codecs, which register themselves, so the linker must be told to keep them.
add_library(clserve_whole_rpc INTERFACE)
target_link_libraries(clserve_whole_rpc INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,clserve_rpc>")

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(clserve_server STATIC ${sources})
target_link_libraries(clserve_server PUBLIC clserve_whole_rpc PRIVATE CLI11::CLI11)

add_executable(clserved main.cc)
target_link_libraries(clserved PRIVATE clserve_server)
