# The library, its headers and the command, with a CMake package and a pkg-config file. The result can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(marquet_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS marquet_command)
install(TARGETS marquet EXPORT marquet INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/marquet TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/marquet)
install(EXPORT marquet NAMESPACE marquet:: FILE marquet-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(marquet-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/marquet-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT marquet.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@pkgconfig_to_include@

Name: marquet
Description: A neural-network inference engine for CPUs and GPUs
Version: @PROJECT_VERSION@
Libs: -L${libdir} -lmarquet
Cflags: -I${includedir}
]])
install(FILES ${PROJECT_BINARY_DIR}/marquet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
