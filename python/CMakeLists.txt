# The Python package. In the build, PYTHONPATH=build/python imports it, with links to the live sources.

find_package(Python 3.11 COMPONENTS Interpreter Development.Module NumPy)
require_found(Python_FOUND python3-dev)
report_missing()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind 3 CONFIG REQUIRED HINTS ${nanobind_folder})

set(package ${CMAKE_CURRENT_BINARY_DIR}/tegula)
file(GLOB core_sources CONFIGURE_DEPENDS core/*.cpp)
nanobind_add_module(tegula_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tegula ${core_sources})
target_compile_options(nanobind-static PRIVATE -w)
target_compile_definitions(tegula_python PRIVATE TEGULA_VERSION="${PROJECT_VERSION}")
target_link_libraries(tegula_python PRIVATE tegula Python::NumPy)
target_link_options(tegula_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/core/exports.map)
# A RUNPATH would hide the interpreter's RPATH. Under conda we would then load the system's older libstdc++, and PyTorch
# could not be imported after us.
target_link_options(tegula_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(tegula_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})

if(SKBUILD)
  install(TARGETS tegula_python DESTINATION .)
  install(FILES _tegula_command.py DESTINATION ${SKBUILD_PLATLIB_DIR})
  include(${PROJECT_SOURCE_DIR}/cmake/wheel.cmake)
  return()
endif()

file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tegula tegula/[a-z]* tegula/*.py tegula/*.pyi)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tegula/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

# So that torch.compile finds the backend there too.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tegula-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: tegula\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\ntegula = tegula.torch:backend\n")
