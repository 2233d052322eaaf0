#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

// ONNX's messages as they lie in a file.
namespace marquet::core::onnx::wire {

// The numbers of the fields that Marquet uses, by message.
// clang-format off
namespace model { enum : uint8_t { ir_version = 1, producer_name = 2, graph = 7, opset_import = 8,
                                   metadata = 14, function = 25 }; }
namespace opset { enum : uint8_t { domain = 1, version = 2 }; }
namespace entry { enum : uint8_t { key = 1, value = 2 }; }
namespace graph { enum : uint8_t { node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse = 15 }; }
namespace function { enum : uint8_t { name = 1, input = 4, output = 5, node = 7, opset_import = 9, domain = 10,
                                      default_attribute = 11, overload = 13 }; }
namespace node { enum : uint8_t { input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7,
                                  overload = 8 }; }
namespace attribute { enum : uint8_t { name = 1, real = 2, integer = 3, text = 4, tensor = 5, graph = 6, reals = 7,
                                       integers = 8, texts = 9, kind = 20, reference = 21, sparse = 22 }; }
namespace attribute_kind { enum : uint8_t { real = 1, integer = 2, text = 3, tensor = 4, graph = 5, reals = 6,
                                            integers = 7, texts = 8, sparse = 11 }; }
namespace port { enum : uint8_t { name = 1, type = 2, metadata = 4 }; }
namespace type { enum : uint8_t { tensor = 1, sequence = 4, map = 5, sparse = 8, optional = 9 }; }
namespace container_type { enum : uint8_t { element = 1, shape = 2 }; }
namespace shape { enum : uint8_t { dimension = 1 }; }
namespace dimension { enum : uint8_t { extent = 1, symbol = 2 }; }
namespace tensor { enum : uint8_t { extents = 1, type = 2, floats = 4, int32s = 5, int64s = 7, name = 8, raw = 9,
                                    doubles = 10, uint64s = 11, external = 13, location = 14 }; }
namespace sparse { enum : uint8_t { values = 1, indices = 2, extents = 3 }; }
// clang-format on

// ONNX has no field for a port's arrangement, so that goes into its metadata.
inline constexpr std::string_view format_key = "marquet.format", before_key = "marquet.before",
                                  after_key = "marquet.after";
// Fields that other readers skip: the doubles of an attribute that floats cannot hold, and the opset of a node that
// came from a function which imports another than the model.
inline constexpr int exact_reals = 1001, own_opset = 1002;

// One message. Unlike protozero's own, the accessors check the wire type. Repeated numbers may be packed or not.
class Message {
 public:
  explicit Message(std::string_view bytes) : bytes_(bytes) {}

  // For a field that occurs once. As in protobuf, the last occurrence counts, and a missing one is 0 or empty.
  bool has(int field) const;
  int64_t integer(int field) const;
  std::string_view bytes(int field) const;
  std::string text(int field) const { return std::string(bytes(field)); }
  Message message(int field) const { return Message(bytes(field)); }

  std::vector<std::string_view> all(int field) const;
  std::vector<int64_t> integers(int field) const;
  // The little-endian bytes of a repeated float or double, whose `width` is 4 or 8.
  std::string fixed(int field, size_t width) const;

 private:
  std::string_view bytes_;
};

// A whole decimal number that is not negative, as ONNX keeps in its string tables.
int64_t parse_count(std::string_view text);

}  // namespace marquet::core::onnx::wire
