# Under add_subdirectory() or FetchContent, this defines only the target nnk::nnk. As the top-level project, it installs
# the same files as `make install`. The Makefile builds the tests and examples.
cmake_minimum_required(VERSION 4.4)

if(NOT CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  # The target is imported, as after find_package(), so that a parent can export targets that link to it.
  if(NOT TARGET nnk::nnk)
    add_library(nnk::nnk INTERFACE IMPORTED GLOBAL)
    target_include_directories(nnk::nnk INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}/extras")
  endif()
  return()
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_BINARY_DIR)
  message(FATAL_ERROR "This would overwrite nnk's Makefile. Delete CMakeCache.txt and CMakeFiles, and use -B build.")
endif()

project(nnk LANGUAGES NONE)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS nnk.h)
file(STRINGS nnk.h version_definition REGEX "^#define NNK_VERSION \"(.*)\"")
set(VERSION "${CMAKE_MATCH_1}")
set(prefix "@prefix@") # the package description keeps this for find_package() to fill in
configure_file(packaging/nnk.pc.in nnk.pc @ONLY)
configure_file(packaging/nnk.cps.in nnk.cps @ONLY)

install(FILES nnk.h nnk_avx.h nnk_neon.h extras/nnk_opencl.h DESTINATION include)
install(FILES "${PROJECT_BINARY_DIR}/nnk.pc" DESTINATION share/pkgconfig)
install(FILES "${PROJECT_BINARY_DIR}/nnk.cps" DESTINATION share/cps)
