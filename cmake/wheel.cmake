# What a wheel holds beyond an ordinary install: the libraries that a clean machine lacks, and the licences.

cmake_path(GET Python_EXECUTABLE PARENT_PATH python_programs)
find_program(PATCHELF patchelf HINTS ${python_programs} NO_CACHE)
require_found(PATCHELF patchelf)
report_missing()

set_target_properties(tegula PROPERTIES INSTALL_RPATH $ORIGIN)
target_link_options(tegula PRIVATE LINKER:--disable-new-dtags) # as for the module
target_link_options(tegula_command PRIVATE LINKER:--disable-new-dtags) # a RUNPATH would not serve what libedit needs
install(CODE "
  set(PATCHELF [[${PATCHELF}]])
  set(built_library [[$<TARGET_FILE:tegula>]])
  set(built_command [[$<TARGET_FILE:tegula_command>]])
  include([[${CMAKE_CURRENT_LIST_DIR}/carry_libraries.cmake]])")

# Of all that is carried, linked in or compiled in.
set(licences ${SKBUILD_METADATA_DIR}/licenses/third-party)
foreach(package libbsd0 libcli11-dev libcpuinfo-dev libedit2 libfmt-dev libgomp1 libmd0 libonnx-dev libprotobuf-dev
    libstb-dev libtinfo6 libtomlplusplus-dev libzstd-dev llvm-19-dev nlohmann-json3-dev)
  if(NOT EXISTS /usr/share/doc/${package}/copyright)
    message(WARNING "The wheel will lack the licence of ${package}. Add it before you pass the wheel on.")
  endif()
  install(FILES /usr/share/doc/${package}/copyright DESTINATION ${licences} RENAME ${package} OPTIONAL)
endforeach()
install(FILES /usr/share/common-licenses/Apache-2.0 /usr/share/common-licenses/GPL-3 DESTINATION ${licences} OPTIONAL)
file(GLOB nanobind_licence ${NB_DIR}-*.dist-info/licenses/LICENSE)
install(FILES ${nanobind_licence} DESTINATION ${licences} RENAME nanobind)
# Its licence is the comment that starts each header.
install(FILES ${NB_DIR}/ext/robin_map/include/tsl/robin_growth_policy.h DESTINATION ${licences} RENAME robin-map)
