find_package(hwy REQUIRED)
target_link_libraries(marquet_objects PUBLIC hwy::hwy)

file(GLOB simd_sources ${CMAKE_CURRENT_LIST_DIR}/simd/*.cpp)
marquet_optimize(${simd_sources})
foreach(name formula/access formula/cells formula/locator formula/program products/nibble_weights products/patch
        products/tiling)
  marquet_optimize(${CMAKE_CURRENT_LIST_DIR}/${name}.cpp)
endforeach()
