find_package(hwy REQUIRED)
target_link_libraries(marquet_objects PUBLIC hwy::hwy)

file(GLOB hot_sources ${CMAKE_CURRENT_LIST_DIR}/simd/*.cpp ${CMAKE_CURRENT_LIST_DIR}/formula/*.cpp
     ${CMAKE_CURRENT_LIST_DIR}/products/tiling.cpp ${CMAKE_CURRENT_LIST_DIR}/products/patch.cpp)
marquet_optimize(${hot_sources})
