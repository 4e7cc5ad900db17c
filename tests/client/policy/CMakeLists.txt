# test_policy.py gives this and driver.py the same commands.
add_executable(clserve-policy-driver driver.cc)
target_compile_options(clserve-policy-driver PRIVATE -O0)
target_link_libraries(clserve-policy-driver PRIVATE clserve_client nlohmann_json::nlohmann_json)
