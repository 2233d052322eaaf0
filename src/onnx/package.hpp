#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "onnx/tensor_reader.hpp"

// The container of a .marquet file. docs/file-format.md describes it.
namespace marquet::core::onnx {

struct Package {
  std::string_view model;  // A ModelProto, whose external data lies in `weights`.
  std::string_view weights;
  std::string_view compiled;  // May be thrown away.
};

bool is_package(std::string_view bytes);
// Throws if the model or its weights are damaged. Damaged compiled parts are left out.
Package open_package(Source source);
void save_package(const std::filesystem::path& path, std::string_view model, std::span<const std::string_view> weights,
                  std::string_view compiled);

}  // namespace marquet::core::onnx
