#pragma once

#include <marquet/engine.hpp>

// What tools around a model need: test data, and checks of the model itself.
namespace marquet {

/// The elements of a tensor of any type and layout as numbers, in row-major order; and host memory that holds such
/// numbers.
MARQUET_API std::vector<double> values_of(const Memory& memory);
MARQUET_API Memory memory_of(const Layout& layout, const std::vector<double>& values);

/// Reads a file that holds one TensorProto, as the .pb files of ONNX's test data do.
MARQUET_API Memory read_tensor_proto(const std::string& path);
/// Writes a file so that it is either complete or as it was before.
MARQUET_API void replace_file(const std::string& path, std::string_view contents);

/// Every operator, as "Conv" or "com.microsoft.Gelu", and where it runs: "device" or "host".
MARQUET_API std::map<std::string, std::string> operators();
/// One line for each kind of operator in a model file that Marquet cannot run, with its nodes and the reason.
MARQUET_API std::vector<std::string> unsupported_operators(const std::string& path);

/// How a device's results compare with those of the reference back end.
struct Verification {
  struct Difference {
    std::string value;  ///< Its name in the model.
    double error;       ///< The L2 distance from the reference, relative to the reference's length.
  };
  double tolerance = 0;
  std::vector<Difference> outputs;
  bool passed = true;
  /// If it did not pass: the node at which the results part, and how.
  std::string node, op_type, finding;
};

/// Runs a model file on the engine and on the reference. A tolerance of 0 asks for one that suits the precision.
MARQUET_API Verification verify(const Engine& engine, const std::string& path, const NamedMemory& inputs,
                                const Options& options = {}, double tolerance = 0);

}  // namespace marquet
