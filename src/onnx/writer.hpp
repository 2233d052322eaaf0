#pragma once

#include <filesystem>

#include "onnx/model.hpp"

namespace marquet::core::onnx {

// The model as a ModelProto. Ports keep their arrangements, which other readers ignore.
std::string serialize(const Model& model);

// Both replace the file atomically. The first writes plain ONNX, and the second a checksummed .marquet file.
void write_model(const Model& model, const std::filesystem::path& path);
void write_package(const Model& model, const std::filesystem::path& path);

}  // namespace marquet::core::onnx
