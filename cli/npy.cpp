#include "npy.hpp"

#include <zip.h>

#include <algorithm>
#include <charconv>

#include "commands.hpp"

namespace marquet::cli {
namespace {

constexpr std::string_view extension = ".npy";

// NumPy's letter for a kind of element.
char kind_of(Type type) {
  const std::string_view name = type_name(type);
  if (type == f16 || type == f32 || type == f64) return 'f';
  return type == boolean || name.starts_with("int") || name.starts_with("uint") ? name.front() : 'V';
}

std::string code_of(Type type) { return fmt::format("{}{}", kind_of(type), element_size(type)); }

Type type_of_code(std::string_view code, Type expected) {
  if (code == code_of(expected)) return expected;
  for (const Type type : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32, f64}) {
    if (code == code_of(type)) return type;
  }
  if (code.starts_with('O')) fail("it holds pickled Python objects, which are never read; save an array of numbers");
  fail("its element type \"{}\" is not supported; save it as {}", code, type_name(expected));
}

// The header is a Python dictionary literal. This gives the text from a key's value onwards.
std::string_view value_in(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) fail("its header has no \"{}\", so the file is damaged", key);
  return header.substr(start);
}

std::vector<int64_t> shape_in(std::string_view header) {
  std::string_view text = value_in(header, "shape");
  std::vector<int64_t> shape;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of("(, L"), text.size()));
    if (text.starts_with(')')) return shape;
    const auto [stop, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) fail("its header has no valid shape, so the file is damaged");
    text = {stop, text.end()};
  }
}

// Copies elements stored with the first axis fastest.
void copy_from_fortran_order(const Layout& layout, const char* from, char* to) {
  const size_t size = element_size(layout.type);
  const int64_t count = layout.buffer_elements();
  for (int64_t position = 0; position < count; ++position) {
    int64_t rest = position;
    int64_t target = 0;
    for (const int64_t extent : layout.shape) {
      target = target * extent + rest % extent;
      rest /= extent;
    }
    std::copy_n(from + position * size, size, to + target * size);
  }
}

template <class T, auto release>
using Owned = std::unique_ptr<T, decltype([](T* object) { release(object); })>;

// An archive in memory. The source outlives the archive, since closing the archive writes into it.
struct Archive {
  Owned<zip_source_t, zip_source_free> source;
  Owned<zip_t, zip_discard> zip;

  Archive(std::string_view contents, int flags)
      : source(zip_source_buffer_create(contents.data(), contents.size(), 0, nullptr)),
        zip(zip_open_from_source(source.get(), flags, nullptr)) {
    if (!zip) fail("it is not a complete zip archive, so the file is damaged or truncated");
    zip_source_keep(source.get());
  }

  void check(bool succeeded) const {
    if (!succeeded) fail("zip archive: {}", zip_strerror(zip.get()));
  }
};

}  // namespace

Memory parse_npy(std::string_view contents, Type expected) {
  const auto take = [&](size_t bytes) {
    if (bytes > contents.size()) fail("it is truncated: {} more bytes are needed", bytes - contents.size());
    return std::exchange(contents, contents.substr(bytes)).substr(0, bytes);
  };
  if (take(npy_magic.size()) != npy_magic) fail("it is not a .npy file");
  const int major_version = static_cast<unsigned char>(take(2).front());
  if (major_version < 1 || major_version > 3) fail("it has .npy format {}, but 1 to 3 are known", major_version);
  uint32_t header_bytes = 0;
  take(major_version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes);
  const std::string_view header = take(header_bytes);

  std::string_view code = value_in(header, "descr").substr(1);
  code = code.substr(0, code.find_first_of("'\""));
  const bool is_big_endian = code.starts_with('>');
  code.remove_prefix(std::min(code.find_first_not_of("<>|="), code.size()));
  const Layout layout{type_of_code(code, expected), shape_in(header)};
  const std::string_view elements = take(layout.bytes());

  Memory memory(layout);
  auto* bytes = static_cast<char*>(memory.handle());
  if (value_in(header, "fortran_order").starts_with("True")) {
    copy_from_fortran_order(layout, elements.data(), bytes);
  } else {
    elements.copy(bytes, elements.size());
  }
  const size_t size = element_size(layout.type);
  for (size_t at = 0; is_big_endian && at < elements.size(); at += size) std::reverse(bytes + at, bytes + at + size);
  return memory;
}

std::string to_npy(const Memory& memory) {
  const Layout& layout = memory.layout();
  std::string shape;
  for (const int64_t extent : layout.is_plain() ? layout.shape : std::vector{layout.buffer_elements()}) {
    shape += fmt::format("{}, ", extent);
  }
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", code_of(layout.type), shape);
  constexpr size_t preamble_bytes = 10;
  constexpr size_t alignment = 64;
  header.append(alignment - 1 - (preamble_bytes + header.size()) % alignment, ' ').push_back('\n');

  std::string contents(npy_magic);
  contents += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return contents.append(header).append(static_cast<const char*>(memory.map_bytes(false).get()), layout.bytes());
}

Members parse_npz(std::string_view contents) {
  const Archive archive(contents, ZIP_RDONLY);
  Members members;
  for (int64_t number = 0; number < zip_get_num_entries(archive.zip.get(), 0); ++number) {
    const Owned<zip_file_t, zip_fclose> file(zip_fopen_index(archive.zip.get(), number, 0));
    archive.check(file != nullptr);
    std::string_view name = zip_get_name(archive.zip.get(), number, ZIP_FL_ENC_RAW);
    if (!name.ends_with(extension)) fail("its member \"{}\" is not a .npy file", name);
    name.remove_suffix(extension.size());
    // Reading to the end checks the checksum, and does not trust the size that the archive states.
    std::string& member = members[std::string(name)];
    std::vector<char> chunk(1 << 16);
    while (const int64_t bytes = zip_fread(file.get(), chunk.data(), chunk.size())) {
      if (bytes < 0) fail("its member \"{}\" is damaged: {}", name, zip_file_strerror(file.get()));
      member.append(chunk.data(), bytes);
    }
  }
  return members;
}

std::string to_npz(const Members& members) {
  // libzip writes nothing for an archive without members.
  if (members.empty()) return std::string("PK\5\6").append(18, '\0');
  Archive archive({}, ZIP_TRUNCATE);
  zip_t* zip = archive.zip.get();
  for (const auto& [name, member] : members) {
    zip_source_t* source = zip_source_buffer(zip, member.data(), member.size(), 0);
    const int64_t number = zip_file_add(zip, (name + std::string(extension)).c_str(), source, ZIP_FL_ENC_GUESS);
    archive.check(number >= 0 && zip_set_file_compression(zip, number, ZIP_CM_STORE, 0) == 0);
  }
  archive.check(zip_close(zip) == 0);
  std::ignore = archive.zip.release();

  zip_source_t* source = archive.source.get();
  zip_stat_t status;
  zip_source_stat(source, &status);
  std::string contents(status.size, '\0');
  if (zip_source_open(source) != 0 || zip_source_read(source, contents.data(), status.size) != status.size) {
    fail("zip archive: {}", zip_error_strerror(zip_source_error(source)));
  }
  return contents;
}

}  // namespace marquet::cli
