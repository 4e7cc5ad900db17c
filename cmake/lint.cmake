# Most of clang-tidy's time goes to library headers, which it reads anew for each translation unit.
# So the tree that ./dev lint configures joins the sources of several targets into one unit. A target
# that is not named here is checked as a unit of its own.

# clserve_lint_together(<name> <target>...): lists the targets' sources in compile_commands.json as
# one unit. Names in their unnamed namespaces must differ, and only one of them may define main().
function(clserve_lint_together name)
  set(unit lint_${name})
  add_library(${unit} OBJECT)
  foreach(target IN LISTS ARGN)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder} NORMALIZE)
      target_sources(${unit} PRIVATE ${source})
    endforeach()
    target_compile_definitions(${unit} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
    target_include_directories(${unit} PRIVATE $<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>)
    get_target_property(libraries ${target} LINK_LIBRARIES)
    target_link_libraries(${unit} PRIVATE ${libraries})
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endforeach()
endfunction()

clserve_lint_together(compute clserve_common clserve_base clserve_opencl clserve_values
                      clserve_labels clserve_ops clserve_scheduler)
clserve_lint_together(service clserve_wire clserve_metrics clserve_index clserve_handles clserve_shm
                      clserve_cluster clserve_rpc clserve_server clserved)
clserve_lint_together(command_line clserve_client clserve_program clserve_formats clserve)
clserve_lint_together(load clserve_reference clserve_load clserve-load)
clserve_lint_together(knn_tests knn_test knn_metrics_test labels_test)
clserve_lint_together(operation_tests arithmetic_test histogram_test knn_tree_test reduce_test
                      slice_test take_test)
clserve_lint_together(server_tests common_test base_test cluster_test core_test store_test)
clserve_lint_together(client_tests clserve_test_support clserve_test_relay client_test formats_test
                      load_test end_to_end_test)
