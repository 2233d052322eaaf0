#pragma once

#include <cuda.h>

#include <memory>
#include <string_view>

namespace marquet::core::cuda {

// clang-format off
#define MARQUET_CUDA_FUNCTIONS(visit) \
  visit(cuInit) visit(cuGetErrorString) visit(cuDriverGetVersion) \
  visit(cuDeviceGetCount) visit(cuDeviceGet) visit(cuDeviceGetName) visit(cuDeviceGetAttribute) \
  visit(cuDevicePrimaryCtxRetain) visit(cuCtxPushCurrent) visit(cuCtxPopCurrent) visit(cuCtxSynchronize) \
  visit(cuMemAlloc) visit(cuMemFree) visit(cuMemHostAlloc) visit(cuMemFreeHost) \
  visit(cuMemcpyAsync) visit(cuMemsetD8Async) visit(cuPointerGetAttribute) visit(cuPointerGetAttributes) \
  visit(cuStreamCreate) visit(cuStreamDestroy) visit(cuStreamSynchronize) \
  visit(cuEventCreate) visit(cuEventDestroy) visit(cuEventRecord) visit(cuEventSynchronize) \
  visit(cuModuleLoadData) visit(cuModuleUnload) visit(cuModuleGetFunction) visit(cuFuncSetAttribute) \
  visit(cuLaunchKernelEx) visit(cuGraphCreate) visit(cuGraphDestroy) visit(cuGraphAddKernelNode) \
  visit(cuGraphAddDependencies_v2) visit(cuGraphInstantiateWithFlags) visit(cuGraphExecDestroy) \
  visit(cuGraphExecKernelNodeSetParams) visit(cuGraphLaunch)
// clang-format on

// The driver is opened at run time, so that one build starts on any machine.
struct Driver {
#define MARQUET_DECLARE(name) decltype(::name)* name;  // NOLINT(bugprone-macro-parentheses)
  MARQUET_CUDA_FUNCTIONS(MARQUET_DECLARE)
#undef MARQUET_DECLARE
  int version;  // 12040 stands for CUDA 12.4.
};

// Throws Error if there is no driver that works.
const Driver& driver();
// Throws "CUDA could not <action>: <reason>".
void check(CUresult status, std::string_view action);

// Between any two addresses, in the order of the stream.
void enqueue_copy(void* to, const void* from, int64_t bytes, CUstream stream);

// Makes a context current on this thread for a while, without disturbing the caller's own.
class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context);
  CurrentContext(const CurrentContext&) = delete;
  ~CurrentContext();
};

// Shares a handle, which `release` is called on in the end with the context current.
template <class Object, class Release>
std::shared_ptr<Object> own(CUcontext context, Object* handle, Release release) {
  return {handle, [context, release](Object* object) {
            // This fails once the driver has shut down, and the object is then gone already.
            if (driver().cuCtxPushCurrent(context) != CUDA_SUCCESS) return;
            release(object);
            driver().cuCtxPopCurrent(nullptr);
          }};
}

inline CUdeviceptr to_device_pointer(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace marquet::core::cuda
