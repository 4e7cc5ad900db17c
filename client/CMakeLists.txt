add_subdirectory(cpp)
add_subdirectory(program)
add_subdirectory(cli)
add_subdirectory(load)
