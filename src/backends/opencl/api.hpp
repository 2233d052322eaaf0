#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>

#include "base/error.hpp"

namespace marquet::core::opencl {

// clang-format off
#define MARQUET_OPENCL_FUNCTIONS(X) \
  X(BuildProgram) X(CreateBuffer) X(CreateCommandQueue) X(CreateContext) X(CreateKernel) X(CreateProgramWithBinary) \
  X(CreateProgramWithSource) X(EnqueueFillBuffer) X(EnqueueMapBuffer) X(EnqueueNDRangeKernel) X(EnqueueReadBuffer) \
  X(EnqueueUnmapMemObject) X(EnqueueWriteBuffer) X(Finish) X(GetCommandQueueInfo) X(GetDeviceIDs) X(GetDeviceInfo) \
  X(GetEventProfilingInfo) X(GetKernelWorkGroupInfo) X(GetMemObjectInfo) X(GetPlatformIDs) X(GetPlatformInfo) \
  X(GetProgramBuildInfo) X(GetProgramInfo) X(ReleaseCommandQueue) X(ReleaseContext) X(ReleaseEvent) \
  X(ReleaseKernel) X(ReleaseMemObject) X(ReleaseProgram) X(RetainContext) X(SetKernelArg)
// clang-format on

// The loader's functions, without their prefix.
struct Api {
#define MARQUET_DECLARE(name) decltype(&cl##name) name;
  MARQUET_OPENCL_FUNCTIONS(MARQUET_DECLARE)
#undef MARQUET_DECLARE
};

// Opens the loader on first use. Throws Error if there is none.
const Api& api();

// Throws unless the status is CL_SUCCESS. `action` completes "OpenCL could not ...".
void check(cl_int status, std::string_view action);

struct Release {
  void operator()(cl_command_queue queue) const { api().ReleaseCommandQueue(queue); }
  void operator()(cl_context context) const { api().ReleaseContext(context); }
  void operator()(cl_event event) const { api().ReleaseEvent(event); }
  void operator()(cl_kernel kernel) const { api().ReleaseKernel(kernel); }
  void operator()(cl_mem memory) const { api().ReleaseMemObject(memory); }
  void operator()(cl_program program) const { api().ReleaseProgram(program); }
};
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

// Calls a function that makes an object and reports its status through its last parameter.
template <class Function, class... Arguments>
auto create(std::string_view action, Function function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const auto handle = function(arguments..., &status);
  check(status, action);
  return Owned<std::remove_const_t<decltype(handle)>>(handle);
}

// Calls one of the clGet...Info functions.
template <class Value, class Function, class... Arguments>
Value query(Function function, Arguments... arguments) {
  Value value{};
  if constexpr (std::is_same_v<Value, std::string>) {
    size_t bytes = 0;
    check(function(arguments..., 0, nullptr, &bytes), "answer a query");
    value.resize(bytes);
    check(function(arguments..., bytes, value.data(), nullptr), "answer a query");
    return value.substr(0, value.find('\0'));
  } else {
    check(function(arguments..., sizeof(Value), &value, nullptr),
          "answer a query");  // NOLINT(bugprone-sizeof-expression)
    return value;
  }
}

}  // namespace marquet::core::opencl
