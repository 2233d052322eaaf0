#include "backends/cuda/driver.hpp"

#include "base/error.hpp"
#include "base/shared_library.hpp"

namespace marquet::core::cuda {
namespace {

// Dependent launch inside graphs needs this one.
constexpr int oldest_version = 12030;

std::string_view reason_for(const Driver& functions, CUresult status) {
  const char* reason = nullptr;
  functions.cuGetErrorString(status, &reason);
  return reason != nullptr ? reason : "unknown error";
}

Driver open_driver() {
  const SharedLibrary library({"libcuda.so.1"});
  Driver functions{};
  library.bind(functions.cuDriverGetVersion, "cuDriverGetVersion");
  functions.cuDriverGetVersion(&functions.version);
  require(functions.version >= oldest_version, "the NVIDIA driver offers CUDA {}.{}, but 12.3 (driver 545) is needed",
          functions.version / 1000, functions.version % 1000 / 10);
  // The header renames most functions to their current versions, so each name is expanded before it is quoted.
#define MARQUET_QUOTE(name) #name
#define MARQUET_BIND(name) library.bind(functions.name, MARQUET_QUOTE(name));
  MARQUET_CUDA_FUNCTIONS(MARQUET_BIND)
  const CUresult status = functions.cuInit(0);
  require(status == CUDA_SUCCESS, "the NVIDIA driver does not start: {}", reason_for(functions, status));
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = open_driver();
  return functions;
}

void check(CUresult status, std::string_view action) {
  if (status != CUDA_SUCCESS) fail("CUDA could not {}: {}", action, reason_for(driver(), status));
}

void enqueue_copy(void* to, const void* from, int64_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check(driver().cuMemcpyAsync(to_device_pointer(to), to_device_pointer(from), bytes, stream), "copy memory");
}

CurrentContext::CurrentContext(CUcontext context) { check(driver().cuCtxPushCurrent(context), "enter its context"); }

CurrentContext::~CurrentContext() { driver().cuCtxPopCurrent(nullptr); }

}  // namespace marquet::core::cuda
