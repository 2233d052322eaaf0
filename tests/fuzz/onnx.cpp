// Any bytes are refused, or give a model that can be written and read back.

#include "onnx/reader.hpp"
#include "onnx/writer.hpp"

namespace {

marquet::core::onnx::Model read(std::string_view bytes) {
  const std::shared_ptr<const std::byte> view(std::shared_ptr<void>(),
                                              reinterpret_cast<const std::byte*>(bytes.data()));
  return marquet::core::onnx::read_model(view, bytes.size());
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    read(marquet::core::onnx::serialize(read({data, size})));
  } catch (const marquet::Error& error) {
    if (std::string_view(error.what()).starts_with("model: internal error")) throw;
  }
  return 0;
}
