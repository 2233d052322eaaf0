cmake_minimum_required(VERSION 3.25)
project(marquet VERSION 0.1.0 LANGUAGES CXX)

option(MARQUET_TESTS "Build the tests" OFF)
option(MARQUET_PYTHON "Build the Python package" ${MARQUET_TESTS})
set(MARQUET_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined; needs Clang")
include(cmake/compiler.cmake)
include(cmake/embed.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)

# Everything under src/. The library and the tests both link these objects.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(marquet_objects OBJECT ${sources})
target_include_directories(marquet_objects PUBLIC include src)
target_link_libraries(marquet_objects PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(marquet_objects PRIVATE ${standard_headers})

# A folder with needs of its own states them in a sources.cmake.
file(GLOB_RECURSE folder_settings CONFIGURE_DEPENDS src/sources.cmake)
foreach(settings IN LISTS folder_settings)
  include(${settings})
endforeach()

# The command and the Python package use only what this exports.
add_library(marquet SHARED)
add_library(marquet::marquet ALIAS marquet)
target_link_libraries(marquet PRIVATE marquet_objects)
target_include_directories(marquet INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(marquet INTERFACE cxx_std_17)

add_subdirectory(cli)
if(MARQUET_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(MARQUET_TESTS)
  add_subdirectory(tests/cpp)
endif()
if(MARQUET_SANITIZE MATCHES address)
  add_subdirectory(tests/fuzz)
endif()
