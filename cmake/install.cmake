# The library, its headers, the command, the device files as samples, and packages for find_package and pkg-config.
# Each finds the others by relative paths, so the whole may be moved.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tegula)
install(TARGETS tegula EXPORT Tegula INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tegula_command)
install(DIRECTORY include/tegula TYPE INCLUDE)
install(DIRECTORY devices DESTINATION ${CMAKE_INSTALL_DATADIR}/tegula)
install(EXPORT Tegula NAMESPACE Tegula:: FILE TegulaConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(TegulaConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TegulaConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH library_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tegula_command PROPERTIES INSTALL_RPATH $ORIGIN/${library_from_command})

file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT tegula.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@headers_from_library@

Name: Tegula
Description: A tile compiler for AI workloads. Its headers need C++20 or newer
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -ltegula
]])
install(FILES ${PROJECT_BINARY_DIR}/tegula.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
