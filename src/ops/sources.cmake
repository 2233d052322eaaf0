marquet_optimize(src/ops/boxes.cpp)
