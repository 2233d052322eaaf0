#pragma once

#include <map>
#include <optional>

#include "base/array.hpp"
#include "base/file.hpp"
#include "base/pages.hpp"
#include "onnx/wire.hpp"

namespace marquet::core::onnx {

// Bytes to read from: part of a mapped file, or the caller's memory.
struct Source {
  std::string_view bytes;
  const MappedFile* file = nullptr;
};

// Throws if the bytes are something that often arrives in place of a model or its weights.
void refuse_placeholder(std::string_view bytes);

// Reads the tensors of one model. Each gets aligned memory of its own: ONNX aligns nothing, and a model must not change
// when its file does. The file's pages are given back along the way, so no weight is in memory twice.
class TensorReader {
 public:
  // `path` is the model's, if it has one. `weights` is what a .marquet file holds in place of external files.
  TensorReader(Source model, std::optional<std::filesystem::path> path, std::optional<Source> weights = {});

  Array dense(wire::Message tensor);
  Array sparse(wire::Message tensor);
  // As `dense`, but a large tensor has its elements only after `fill_weights`, which copies them all on all cores.
  // A large table, of which a run looks up only a few rows, is kept on disk.
  Array weights(wire::Message tensor, bool is_table);
  void fill_weights();

  // Counts memory that the model takes once read, and throws if a small file has asked for a great deal.
  void charge(size_t bytes);

 private:
  Array allocate(Type type, Integers shape);
  Array from_raw(Type type, Integers shape, Source raw);
  Array from_lists(Type type, Integers shape, wire::Message tensor);
  std::optional<Source> raw_part(wire::Message tensor, size_t bytes);
  Source external_part(wire::Message tensor, size_t bytes);
  Source external_file(const std::string& location);

  Source model_;
  std::optional<std::filesystem::path> path_;
  std::optional<Source> weights_;
  std::map<std::string, std::filesystem::path> resolved_;
  std::map<std::filesystem::path, MappedFile> files_;
  size_t allowance_;

  struct Copy {
    Source from;
    std::shared_ptr<std::byte> to;
  };
  PageSupply pages_;
  std::vector<Copy> unfilled_;
};

}  // namespace marquet::core::onnx
