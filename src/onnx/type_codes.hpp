#pragma once

#include "base/type.hpp"

namespace marquet::core::onnx {

// To and from the numbers of TensorProto.DataType. The first throws for strings, complex numbers and unknown codes.
Type type_of_code(int64_t code);
int code_of_type(Type type);

}  // namespace marquet::core::onnx
