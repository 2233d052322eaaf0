set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Most of the code runs once, at load, where -O1 is nearly as fast and builds in half the time. Hot files ask for more.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O1")
function(marquet_optimize)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  if(NOT MARQUET_SANITIZE)
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O3)
  endif()
endfunction()

# Loops that choose between floats are vectorised only if they need not set errno or raise exceptions in order.
function(marquet_optimize_floats file)
  marquet_optimize(${file})
  set_property(SOURCE ${file} APPEND PROPERTY COMPILE_OPTIONS -fno-math-errno -fno-trapping-math)
  set_property(SOURCE ${file} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# Fused and unfused results agree only if the compiler never merges a multiply with an add.
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -ffp-contract=off)

if(MARQUET_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0")  # Instrumented code is slow to optimise.
  add_compile_options(-fsanitize=${MARQUET_SANITIZE} -fno-sanitize-recover=all -gline-tables-only)
  # The run-time library is shared, so that Python can preload it.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
                  OUTPUT_VARIABLE runtime)
  cmake_path(GET runtime PARENT_PATH runtime)
  add_link_options(-fsanitize=${MARQUET_SANITIZE} -shared-libsan LINKER:-rpath,${runtime})
endif()

set(standard_headers <algorithm> <array> <atomic> <cmath> <filesystem> <functional> <map> <memory> <mutex> <numeric>
    <optional> <set> <span> <string> <unordered_map> <variant> <vector> <fmt/core.h>)

find_program(ccache ccache)
if(ccache)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${ccache})
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    add_compile_options(-fpch-preprocess)
  endif()
endif()
