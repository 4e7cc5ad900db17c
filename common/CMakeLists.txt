clserve_library(clserve_common . absl::status absl::statusor absl::strings absl::str_format)
target_compile_features(clserve_common PUBLIC cxx_std_20)
target_include_directories(clserve_common PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
