#include "onnx/wire.hpp"

#include <charconv>
#include <protozero/pbf_reader.hpp>

namespace marquet::core::onnx::wire {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// Calls `visit` at each occurrence of a field. It must consume the value.
template <class Visit>
void for_each(std::string_view bytes, int field, const Visit& visit) {
  try {
    for (pbf_reader reader(bytes.data(), bytes.size()); reader.next(field);) visit(reader);
  } catch (const protozero::end_of_buffer_exception&) {
    fail("the file is truncated, or is not ONNX: a field runs past the end. If it was downloaded, fetch it again");
  } catch (const protozero::exception&) {
    fail("the file is damaged, or is not ONNX: it is not a valid protobuf message");
  }
}

void expect(const pbf_reader& reader, pbf_wire_type type) {
  require(reader.wire_type() == type, "the file is damaged, or is not ONNX: field {} has the wrong wire type",
          reader.tag());
}

std::string_view take_bytes(pbf_reader& reader) {
  expect(reader, pbf_wire_type::length_delimited);
  const auto view = reader.get_view();
  return {view.data(), view.size()};
}

int64_t take_integer(pbf_reader& reader) {
  expect(reader, pbf_wire_type::varint);
  return reader.get_int64();
}

}  // namespace

bool Message::has(int field) const {
  bool found = false;
  for_each(bytes_, field, [&](pbf_reader& reader) {
    found = true;
    reader.skip();
  });
  return found;
}

int64_t Message::integer(int field) const {
  int64_t value = 0;
  for_each(bytes_, field, [&](pbf_reader& reader) { value = take_integer(reader); });
  return value;
}

std::string_view Message::bytes(int field) const {
  std::string_view value;
  for_each(bytes_, field, [&](pbf_reader& reader) { value = take_bytes(reader); });
  return value;
}

std::vector<std::string_view> Message::all(int field) const {
  std::vector<std::string_view> values;
  for_each(bytes_, field, [&](pbf_reader& reader) { values.push_back(take_bytes(reader)); });
  return values;
}

std::vector<int64_t> Message::integers(int field) const {
  std::vector<int64_t> values;
  for_each(bytes_, field, [&](pbf_reader& reader) {
    if (reader.wire_type() == pbf_wire_type::length_delimited) {
      for (const int64_t value : reader.get_packed_int64()) values.push_back(value);
    } else {
      values.push_back(take_integer(reader));
    }
  });
  return values;
}

std::string Message::fixed(int field, size_t width) const {
  std::string values;
  for_each(bytes_, field, [&](pbf_reader& reader) {
    if (reader.wire_type() == pbf_wire_type::length_delimited) {
      values += take_bytes(reader);
    } else {
      expect(reader, width == 4 ? pbf_wire_type::fixed32 : pbf_wire_type::fixed64);
      const char* start = reader.data().data();
      reader.skip();
      values.append(start, width);
    }
  });
  require(values.size() % width == 0, "the file is damaged: a list of numbers ends in the middle of one");
  return values;
}

int64_t parse_count(std::string_view text) {
  int64_t value = -1;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  require(error == std::errc() && end == last && value >= 0, "\"{}\" should be a whole number of 0 or more", text);
  return value;
}

}  // namespace marquet::core::onnx::wire
