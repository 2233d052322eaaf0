find_package(hwy REQUIRED)
target_link_libraries(marquet_objects PUBLIC hwy::hwy)

file(GLOB simd_sources ${CMAKE_CURRENT_LIST_DIR}/simd/*.cpp)
marquet_optimize(${simd_sources})
# Loops over floats are vectorised only if they need not set errno or raise exceptions in order.
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/simd/cells.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-math-errno
             -fno-trapping-math)
foreach(name formula/access formula/locator formula/mover formula/program formula/tile products/nibble_weights products/grid products/patch
        products/tiling steps/ranking)
  marquet_optimize(${CMAKE_CURRENT_LIST_DIR}/${name}.cpp)
endforeach()
