find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/marquet)
file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_native PRIVATE marquet Python::NumPy)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
nanobind_add_stub(native_stub MODULE marquet._native OUTPUT ${package}/_native.pyi
                  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/bindings/stub_patterns.txt
                  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS _native EXCLUDE_FROM_ALL)

# The build folder holds a whole package, made of links, so that it can be imported without being installed.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/marquet marquet/*)
list(REMOVE_ITEM entries __pycache__)
file(MAKE_DIRECTORY ${package}/bin)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/marquet/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/marquet ${package}/bin/marquet SYMBOLIC)
# PyTorch finds its back ends among the entry points of installed packages.
file(WRITE ${package}.egg-info/PKG-INFO "Metadata-Version: 2.1\nName: marquet\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${package}.egg-info/entry_points.txt "[torch_dynamo_backends]\nmarquet = marquet.torch_compile:backend\n")

if(SKBUILD)
  set_target_properties(native_stub PROPERTIES EXCLUDE_FROM_ALL OFF)
  # NVIDIA's packages put NVRTC in one of these folders, where the library then finds it by name.
  set_target_properties(marquet PROPERTIES INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cuda_nvrtc/lib")
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN")
  set_target_properties(marquet_command PROPERTIES INSTALL_RPATH "$ORIGIN/..")
  install(TARGETS marquet _native marquet_command LIBRARY DESTINATION marquet RUNTIME DESTINATION marquet/bin)
  install(FILES ${package}/_native.pyi DESTINATION marquet)
  # The notices of the libraries that a wheel carries or has compiled in, where Debian and Ubuntu keep them.
  foreach(library libbz2-1.0 libcli11-dev libfmt-dev libhwy-dev libprotozero-dev libssl3 libstb-dev libxxhash-dev
                  libzip-dev nlohmann-json3-dev)
    install(FILES /usr/share/doc/${library}/copyright DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${library} OPTIONAL)
  endforeach()
endif()
