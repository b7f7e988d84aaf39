# The library, its headers, the command, the device files as samples, and a package for find_package(tegula).
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tegula)
install(TARGETS tegula EXPORT tegula INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tegula_command)
install(DIRECTORY include/tegula TYPE INCLUDE)
install(DIRECTORY devices DESTINATION ${CMAKE_INSTALL_DATADIR}/tegula)
install(EXPORT tegula NAMESPACE tegula:: FILE tegula-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tegula-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tegula-config-version.cmake DESTINATION ${package_folder})
