marquet_optimize(${CMAKE_CURRENT_LIST_DIR}/weight_pool.cpp)
