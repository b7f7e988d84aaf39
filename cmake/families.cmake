# Includes the header that each row of families.def names, which the preprocessor cannot do from a macro.
set(family_table ${PROJECT_SOURCE_DIR}/src/kernels/families.def)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${family_table})
file(STRINGS ${family_table} family_headers REGEX "^TEGULA_FAMILY")
list(TRANSFORM family_headers REPLACE ".*\"(.*)\".*" "#include \"kernels/\\1\"")
list(JOIN family_headers "\n" family_headers)
file(CONFIGURE OUTPUT ${generated}/kernels/family_headers.hpp CONTENT "@family_headers@\n" @ONLY)
include_directories(${generated}/kernels)
