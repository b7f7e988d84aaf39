# Builds the files in devices/ into the library, so that their names work wherever it is.
file(GLOB device_files CONFIGURE_DEPENDS devices/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_files})
foreach(device_file IN LISTS device_files)
  cmake_path(GET device_file STEM device_name)
  file(READ ${device_file} device_text)
  string(APPEND device_rows "{\"${device_name}\", R\"toml(${device_text})toml\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${generated}/shipped_chips.inc CONTENT "@device_rows@" @ONLY)
