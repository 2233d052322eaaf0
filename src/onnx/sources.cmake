marquet_optimize(src/onnx/package.cpp)
