find_package(CLI11 REQUIRED)
pkg_check_modules(command_libraries REQUIRED IMPORTED_TARGET libzip stb)

file(GLOB command_sources CONFIGURE_DEPENDS *.cpp)
add_executable(marquet_command ${command_sources})
target_link_libraries(marquet_command PRIVATE marquet fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json
                      PkgConfig::command_libraries Threads::Threads)
set_target_properties(marquet_command PROPERTIES OUTPUT_NAME marquet RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(main.cpp reports.cpp PROPERTIES COMPILE_OPTIONS -O0)  # All templates, and never hot.
marquet_embed(page ${CMAKE_CURRENT_SOURCE_DIR}/page.html ${CMAKE_CURRENT_SOURCE_DIR}/page.js)
target_include_directories(marquet_command SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
