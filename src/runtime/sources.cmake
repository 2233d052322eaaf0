target_link_libraries(marquet_objects PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/engine.cpp PROPERTIES
                            COMPILE_DEFINITIONS MARQUET_VERSION="${PROJECT_VERSION}")
