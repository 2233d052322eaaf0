marquet_optimize(${CMAKE_CURRENT_LIST_DIR}/strided_copy.cpp)
