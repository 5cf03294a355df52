# A user's project. It gets nnk from the git URL in REPOSITORY, from NNK_DIRECTORY, or else from an installation.
cmake_minimum_required(VERSION 4.4)
project(user C)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(nnk GIT_REPOSITORY "${REPOSITORY}" GIT_TAG release)
  FetchContent_MakeAvailable(nnk)
elseif(NNK_DIRECTORY)
  get_cmake_property(before VARIABLES)
  add_subdirectory("${NNK_DIRECTORY}" nnk)
  get_cmake_property(added VARIABLES)
  list(REMOVE_ITEM added before ${before})
  get_directory_property(targets DIRECTORY "${NNK_DIRECTORY}" BUILDSYSTEM_TARGETS)
  if(added OR targets)
    message(FATAL_ERROR "nnk adds variables or targets to its parent: ${added} ${targets}")
  endif()
else()
  find_package(nnk ${REQUEST} REQUIRED)
  find_package(nnk REQUIRED) # as a second dependency would
endif()

add_executable(user main.c)
target_compile_definitions(user PRIVATE NNK_IMPLEMENTATION)
target_link_libraries(user PRIVATE nnk::nnk ${CMAKE_DL_LIBS})

# A library that is built on nnk can be exported.
add_library(layers INTERFACE)
target_link_libraries(layers INTERFACE nnk::nnk)
install(TARGETS layers EXPORT layers)
install(EXPORT layers DESTINATION .)
