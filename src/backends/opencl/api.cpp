#include "backends/opencl/api.hpp"

#include "base/shared_library.hpp"

namespace marquet::core::opencl {
namespace {

Api load() {
  const SharedLibrary library({"libOpenCL.so.1", "libOpenCL.so"});
  Api functions{};
#define MARQUET_BIND(name) library.bind(functions.name, "cl" #name);
  MARQUET_OPENCL_FUNCTIONS(MARQUET_BIND)
#undef MARQUET_BIND
  return functions;
}

std::string_view meaning(cl_int status) {
  switch (status) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
      return "the device is out of memory";
    case CL_OUT_OF_RESOURCES:
      return "the device is out of memory or other resources";
    case CL_OUT_OF_HOST_MEMORY:
      return "the host is out of memory";
    case CL_DEVICE_NOT_AVAILABLE:
      return "the device is not available";
    case CL_COMPILER_NOT_AVAILABLE:
      return "the driver has no compiler";
    case CL_INVALID_MEM_OBJECT:
      return "the handle is not a cl_mem";
    case CL_INVALID_COMMAND_QUEUE:
      return "the handle is not a cl_command_queue, or the device was lost";
    case CL_INVALID_CONTEXT:
      return "the objects belong to different contexts";
    default:
      return "the driver refused";
  }
}

}  // namespace

const Api& api() {
  static const Api functions = load();
  return functions;
}

void check(cl_int status, std::string_view action) {
  if (status != CL_SUCCESS) fail("OpenCL could not {}: {} (error {})", action, meaning(status), status);
}

}  // namespace marquet::core::opencl
