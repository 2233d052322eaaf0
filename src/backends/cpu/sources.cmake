find_package(hwy REQUIRED)
target_link_libraries(marquet_objects PUBLIC hwy::hwy)

file(GLOB simd_sources ${CMAKE_CURRENT_LIST_DIR}/simd/*.cpp)
marquet_optimize(${simd_sources})
marquet_optimize_floats(${CMAKE_CURRENT_LIST_DIR}/simd/cells.cpp)
foreach(name formula/access formula/locator formula/mover formula/program formula/tile products/nibble_weights products/grid products/patch
        products/tiling steps/ranking)
  marquet_optimize(${CMAKE_CURRENT_LIST_DIR}/${name}.cpp)
endforeach()
