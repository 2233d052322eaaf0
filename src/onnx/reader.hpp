#pragma once

#include <filesystem>

#include "onnx/model.hpp"

namespace marquet::core::onnx {

// The fields of a model's header become metadata entries with this prefix, and so survive being written again.
inline constexpr std::string_view header_prefix = "marquet.header.";

// Reads an ONNX model or a .marquet file. The result owns its weights and does not refer to the file.
Model read_model(const std::filesystem::path& path);
// The same from memory. Such a model cannot have external data.
Model read_model(std::shared_ptr<const std::byte> bytes, size_t size, std::string label = "model");

// Reads a file that holds one TensorProto, as the .pb files of ONNX's test data do.
Array read_tensor(const std::filesystem::path& path);

}  // namespace marquet::core::onnx
