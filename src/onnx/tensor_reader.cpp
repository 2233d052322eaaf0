#include "onnx/tensor_reader.hpp"

#include <algorithm>
#include <cstring>

#include "base/context.hpp"
#include "base/parallel.hpp"
#include "base/thread_pool.hpp"
#include "onnx/limits.hpp"
#include "onnx/type_codes.hpp"

namespace marquet::core::onnx {
namespace {

namespace fs = std::filesystem;

// Two-bit elements take four times the room once unpacked, and a one-byte varint may become eight.
constexpr size_t growth = 8;
// In bytes.
constexpr size_t smallest_on_pages = 32 << 10, smallest_on_disk = 32 << 20, chunk = 2 << 20;

int packed_bits(Type type) { return type == boolean ? 8 : bit_width(type); }

Integers read_shape(wire::Message tensor, int field) {
  Integers shape = tensor.integers(field);
  require(shape.size() <= limits::rank, "its rank is {}, and the limit is {}", shape.size(), limits::rank);
  require(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }), "shape {} has a negative extent",
          shape);
  require(element_count(shape) < int64_t{1} << 56, "shape {} is too large for any memory", shape);
  return shape;
}

size_t packed_size(Type type, const Integers& shape) { return (element_count(shape) * packed_bits(type) + 7) / 8; }

void copy_out(Source from, std::byte* to) {
  for (size_t start = 0; start < from.bytes.size(); start += chunk) {
    const std::string_view part = from.bytes.substr(start, chunk);
    std::memcpy(to + start, part.data(), part.size());
    if (from.file != nullptr && part.size() >= chunk / 4) from.file->release(part);
  }
}

// Narrow elements form one stream of bits, lowest first.
void unpack(std::string_view packed, const Array& array) {
  const int bits = packed_bits(array.type);
  const bool extends_sign = is_integer(array.type) && is_signed(array.type);
  const char* next = packed.data();
  unsigned window = 0;
  int held = 0;
  for (uint8_t& element : std::span(array.as<uint8_t>(), array.size())) {
    if (held < bits) {
      window |= unsigned{static_cast<uint8_t>(*next++)} << held;
      held += 8;
    }
    const auto top = static_cast<uint8_t>(window << (8 - bits));
    element = extends_sign ? static_cast<int8_t>(top) >> (8 - bits) : top >> (8 - bits);
    window >>= bits;
    held -= bits;
  }
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// A Hugging Face cache links both the model and its data into another folder, so the model's real folder counts too.
fs::path resolve(const fs::path& model, const fs::path& location) {
  require(!location.empty() && location.native().find('\0') == std::string::npos, "that is not a file name");
  require(location.is_relative() && std::ranges::find(location, "..") == location.end(),
          "it lies outside the model's folder");
  try {
    const fs::path folder = fs::absolute(model).parent_path();
    fs::path file = fs::canonical(folder / location);
    require(is_inside(file, fs::canonical(folder)) || is_inside(file, fs::canonical(model).parent_path()),
            "it is a link that leads outside the model's folder");
    return file;
  } catch (const fs::filesystem_error& error) {
    fail("{}; it belongs beside the model", error.code().message());
  }
}

}  // namespace

void refuse_placeholder(std::string_view bytes) {
  require(!bytes.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  require(!bytes.starts_with("<!DOCTYPE") && !bytes.starts_with("<!doctype") && !bytes.starts_with("<html"),
          "it is an HTML page, probably saved by a download that failed");
}

TensorReader::TensorReader(Source model, std::optional<fs::path> path, std::optional<Source> weights)
    : model_(model),
      path_(std::move(path)),
      weights_(weights),
      allowance_(limits::expansion + growth * (model.bytes.size() + (weights ? weights->bytes.size() : 0))) {}

void TensorReader::charge(size_t bytes) {
  require(bytes <= allowance_, "the model exceeds the limit on memory, which is {} bytes plus {} times its files' size",
          limits::expansion, growth);
  allowance_ -= bytes;
}

Array TensorReader::allocate(Type type, Integers shape) {
  charge(element_count(shape) * size_of(type));
  return Array::allocate(type, std::move(shape));
}

Source TensorReader::external_file(const std::string& location) {
  if (weights_) return *weights_;
  require(path_.has_value(), "a model given as bytes has no folder to look in; load it by its path");
  fs::path& path = resolved_[location];
  if (path.empty()) path = resolve(*path_, location);
  const auto [entry, is_new] = files_.try_emplace(path, path);
  const MappedFile& file = entry->second;
  if (is_new) allowance_ += growth * file.bytes().size();
  refuse_placeholder(file.bytes());
  return {file.bytes(), &file};
}

Source TensorReader::external_part(wire::Message tensor, size_t bytes) {
  std::map<std::string, std::string> keys;
  for (const std::string_view entry : tensor.all(wire::tensor::external)) {
    keys[wire::Message(entry).text(wire::entry::key)] = wire::Message(entry).text(wire::entry::value);
  }
  return with_context("external data \"" + keys["location"] + "\"", [&] {
    const auto [whole, file] = external_file(keys["location"]);
    const size_t offset = keys.contains("offset") ? wire::parse_count(keys["offset"]) : 0;
    const size_t length = keys.contains("length") ? wire::parse_count(keys["length"]) : bytes;
    require(offset <= whole.size() && length <= whole.size() - offset,
            "it is too short, perhaps truncated: it has {} bytes, and the tensor needs {} at offset {}", whole.size(),
            length, offset);
    return Source{whole.substr(offset, length), file};
  });
}

Array TensorReader::from_raw(Type type, Integers shape, Source raw) {
  require(raw.bytes.size() == packed_size(type, shape), "it has {} bytes of data, but {} {} needs {}", raw.bytes.size(),
          type, shape, packed_size(type, shape));
  Array array = allocate(type, std::move(shape));
  if (packed_bits(type) < 8) {
    unpack(raw.bytes, array);
  } else {
    copy_out(raw, array.data.get());
  }
  if (type == boolean) {
    for (uint8_t& element : std::span(array.as<uint8_t>(), array.size())) element = std::min<uint8_t>(element, 1);
  }
  return array;
}

// The lists hold bit patterns: an element, or a byte of 4- or 2-bit elements, in the low end of each entry.
Array TensorReader::from_lists(Type type, Integers shape, wire::Message tensor) {
  const size_t width = size_of(type);
  std::string raw;
  if (type == f32 || type == f64) {
    raw = tensor.fixed(type == f32 ? wire::tensor::floats : wire::tensor::doubles, width);
  } else {
    const int list = type == u32 || type == u64 ? wire::tensor::uint64s : wire::tensor::int32s;
    for (const int64_t entry : tensor.integers(type == i64 ? wire::tensor::int64s : list)) {
      raw.append(reinterpret_cast<const char*>(&entry), width);
    }
  }
  const bool is_one_to_a_byte = packed_bits(type) == 6;
  Array array = from_raw(is_one_to_a_byte ? u8 : type, std::move(shape), {raw});
  array.type = type;
  return array;
}

std::optional<Source> TensorReader::raw_part(wire::Message tensor, size_t bytes) {
  if (tensor.integer(wire::tensor::location) != 0) return external_part(tensor, bytes);
  const std::string_view raw = tensor.bytes(wire::tensor::raw);
  return raw.empty() ? std::nullopt : std::optional(Source{raw, model_.file});
}

Array TensorReader::dense(wire::Message tensor) {
  const Type type = type_of_code(tensor.integer(wire::tensor::type));
  Integers shape = read_shape(tensor, wire::tensor::extents);
  const std::optional<Source> raw = raw_part(tensor, packed_size(type, shape));
  return raw ? from_raw(type, std::move(shape), *raw) : from_lists(type, std::move(shape), tensor);
}

Array TensorReader::weights(wire::Message tensor, bool is_table) {
  Array array{type_of_code(tensor.integer(wire::tensor::type)), read_shape(tensor, wire::tensor::extents), nullptr};
  const size_t bytes = array.bytes();
  if (bytes < smallest_on_pages || bit_width(array.type) < 8 || array.type == boolean) return dense(tensor);
  const std::optional<Source> raw = raw_part(tensor, bytes);
  if (!raw || raw->bytes.size() != bytes) return dense(tensor);
  charge(bytes);
  // Weights that the caller gave as bytes may be meant never to reach a disk.
  if (is_table && bytes >= smallest_on_disk && raw->file != nullptr) array.data = copy_to_disk(raw->bytes, *raw->file);
  if (array.data) return array;
  array.data = pages_.take(static_cast<int64_t>(bytes));
  for (size_t start = 0; start < bytes; start += chunk)
    unfilled_.push_back({{raw->bytes.substr(start, chunk), raw->file}, {array.data, array.data.get() + start}});
  return array;
}

void TensorReader::fill_weights() {
  // Each thread has a stretch of its own, since two that met on a new huge page would both clear it.
  const int64_t count = std::ssize(unfilled_);
  size_t bytes = 0;
  for (const Copy& copy : unfilled_) bytes += copy.from.bytes.size();
  // A small model would spend longer starting threads than copying.
  run_phases({&count, 1}, static_cast<int>(std::min<size_t>(usable_cores(), 1 + bytes / (2 * chunk))),
             [&](size_t /*phase*/, int64_t task) { copy_out(unfilled_[task].from, unfilled_[task].to.get()); });
  unfilled_.clear();
}

Array TensorReader::sparse(wire::Message tensor) {
  const Array values = dense(tensor.message(wire::sparse::values));
  const Integers shape = read_shape(tensor, wire::sparse::extents);
  const Array indices = dense(tensor.message(wire::sparse::indices));
  const Integers extents = indices.shape.size() == 1 ? Integers{element_count(shape)} : shape;
  const auto rank = static_cast<int64_t>(extents.size());
  const int64_t count = values.size();
  require(indices.type == i64 && (indices.shape == Integers{count} || indices.shape == Integers{count, rank}),
          "its indices are {} {}, but {} values need int64 [{}] or [{}, {}]", indices.type, indices.shape, count, count,
          count, shape.size());

  Array array = allocate(values.type, shape);
  std::memset(array.data.get(), 0, array.bytes());
  const size_t width = size_of(values.type);
  const auto* next = indices.as<const int64_t>();
  for (int64_t number = 0; number < count; ++number) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      require(*next >= 0 && *next < extent, "index {} is out of range for shape {}", *next, shape);
      position = position * extent + *next++;
    }
    std::memcpy(array.data.get() + position * width, values.data.get() + number * width, width);
  }
  return array;
}

}  // namespace marquet::core::onnx
