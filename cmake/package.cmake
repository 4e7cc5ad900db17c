# The `package` target: a .deb of the component `runtime` and of `service`, which is the systemd
# unit and its settings.
set(debian ${PROJECT_SOURCE_DIR}/deploy/debian)
install(FILES ${debian}/clserved.service DESTINATION /lib/systemd/system
        COMPONENT service EXCLUDE_FROM_ALL)
install(PROGRAMS ${debian}/make-nvidia-devices DESTINATION /usr/libexec/clserve
        COMPONENT service EXCLUDE_FROM_ALL)
install(FILES ${debian}/clserved.conf DESTINATION /etc/clserve COMPONENT service EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} ${PROJECT_NAME} runtime /
                                 ${PROJECT_BINARY_DIR} ${PROJECT_NAME} service /)
set(CPACK_PACKAGE_CONTACT "The clserve project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "gRPC server for OpenCL operations, with its clients")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Exact k-nearest-neighbour search, histograms, element-wise products and\nslices on a GPU or a CPU.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "passwd, pocl-opencl-icd | opencl-icd")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${debian}/conffiles ${debian}/postinst ${debian}/prerm
    ${debian}/postrm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
