marquet_optimize(${CMAKE_CURRENT_LIST_DIR}/lower_precision.cpp)
