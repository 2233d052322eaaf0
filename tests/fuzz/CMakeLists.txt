# One libFuzzer program for each parser. Only the parsers report their coverage, which keeps the other tests fast.
file(GLOB parsers ${PROJECT_SOURCE_DIR}/src/onnx/*.cpp ${PROJECT_SOURCE_DIR}/src/base/carried_entries.cpp)
set_source_files_properties(${parsers} DIRECTORY ${PROJECT_SOURCE_DIR}
                            PROPERTIES COMPILE_OPTIONS "-O1;-fsanitize=fuzzer-no-link" SKIP_PRECOMPILE_HEADERS ON)

foreach(format onnx npy package)
  add_executable(fuzz_${format} EXCLUDE_FROM_ALL ${format}.cpp)
  target_compile_options(fuzz_${format} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_${format} PRIVATE -fsanitize=fuzzer -static-libsan)
  target_link_libraries(fuzz_${format} PRIVATE marquet_objects)
endforeach()

pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
target_sources(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/cli/npy.cpp)
target_include_directories(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(fuzz_npy PRIVATE PkgConfig::zip)
