marquet_optimize_floats(${CMAKE_CURRENT_LIST_DIR}/boxes.cpp)
