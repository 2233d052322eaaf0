#include "backends/cuda/chain.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace marquet::core::cuda {
namespace {

std::vector<void*> addresses_of(std::vector<uint64_t>& parameters) {
  std::vector<void*> addresses;
  addresses.reserve(parameters.size());
  for (uint64_t& parameter : parameters) addresses.push_back(&parameter);
  return addresses;
}

CUDA_KERNEL_NODE_PARAMS node_of(const Call& call, std::vector<void*>& addresses) {
  return {call.function, call.blocks, 1, 1, call.threads, 1, 1, call.shared_bytes, addresses.data()};
}

// A status word, and then a time.
struct Stamp {
  uint32_t unused;
  Fault status;
  uint64_t inverted_nanoseconds;
};

}  // namespace

void Call::set_kernel(const gpu::Launch& launch, CUfunction kernel, std::span<const int64_t> symbols) {
  int64_t count = 1;
  for (const Expr extent : launch.grid) count *= evaluate(extent, {.symbols = symbols});
  require(count <= INT32_MAX, "a kernel needs {} blocks, but CUDA allows {}", count, INT32_MAX);
  function = kernel;
  blocks = static_cast<unsigned>(count);
  threads = static_cast<unsigned>(launch.threads);
  shared_bytes = static_cast<unsigned>(launch.dynamic_shared_bytes);
}

Call Call::of(const gpu::Launch& launch, CUfunction function, const std::function<const void*(int)>& address_of,
              const void* status, std::span<const int64_t> symbols) {
  Call call{};
  call.set_kernel(launch, function, symbols);
  call.parameters.reserve(launch.buffers.size() + 1 + launch.symbols.size());
  for (const int buffer : launch.buffers) call.parameters.push_back(to_device_pointer(address_of(buffer)));
  call.parameters.push_back(to_device_pointer(status));
  for (const int symbol : launch.symbols) call.parameters.push_back(symbols[symbol]);
  return call;
}

Chain::Chain(CUcontext context, std::vector<Call> calls, bool overlaps)
    : context_(context), calls_(std::move(calls)), overlaps_(overlaps) {}

void Chain::set_parameter(size_t call, size_t parameter, uint64_t value) {
  if (std::exchange(calls_[call].parameters[parameter], value) == value || !executable_) return;
  if (std::ranges::count(changed_, call) == 0) changed_.push_back(call);
}

bool Chain::become(std::vector<Call>& calls) {
  std::vector<size_t> different;
  for (size_t call = 0; call < calls.size(); ++call) {
    if (calls[call].function != calls_[call].function) return false;
    if (calls[call] != calls_[call]) different.push_back(call);
  }
  if (different.size() > calls.size() / 2) return false;
  calls_ = std::move(calls);
  if (executable_) changed_.insert(changed_.end(), different.begin(), different.end());
  return true;
}

void Chain::record() {
  if (executable_ || calls_.size() < 2) return;
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), "create a graph");
  graph_ = own(context_, graph, driver().cuGraphDestroy);
  nodes_.assign(calls_.size(), nullptr);
  for (size_t number = 0; number < calls_.size(); ++number) {
    std::vector<void*> addresses = addresses_of(calls_[number].parameters);
    const CUDA_KERNEL_NODE_PARAMS node = node_of(calls_[number], addresses);
    check(driver().cuGraphAddKernelNode(&nodes_[number], graph, nullptr, 0, &node), "add a kernel to a graph");
  }
  CUgraphEdgeData edge{};
  if (overlaps_)
    edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  const std::vector edges(nodes_.size() - 1, edge);
  check(driver().cuGraphAddDependencies_v2(graph, nodes_.data(), nodes_.data() + 1, edges.data(), edges.size()),
        "order a graph");
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&executable, graph, 0), "prepare a graph");
  executable_ = own(context_, executable, driver().cuGraphExecDestroy);
}

void Chain::update() {
  for (; !changed_.empty(); changed_.pop_back()) {
    std::vector<void*> addresses = addresses_of(calls_[changed_.back()].parameters);
    const CUDA_KERNEL_NODE_PARAMS node = node_of(calls_[changed_.back()], addresses);
    check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), nodes_[changed_.back()], &node), "update a graph");
  }
}

void Chain::launch(CUstream stream) {
  if (executable_) {
    update();
    check(driver().cuGraphLaunch(executable_.get(), stream), "launch a graph");
    return;
  }
  CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  for (Call& call : calls_) {
    const bool overlaps = overlaps_ && &call != calls_.data();
    const CUlaunchConfig launch{call.blocks,       1,      1,      call.threads,      1, 1,
                                call.shared_bytes, stream, &early, overlaps ? 1U : 0U};
    check(driver().cuLaunchKernelEx(&launch, call.function, addresses_of(call.parameters).data(), nullptr),
          "launch a kernel");
  }
}

Timeline::Timeline(Context& context, size_t calls)
    : context_(context),
      calls_(calls),
      stamps_(context.pool().allocate(static_cast<int64_t>((calls + 1) * sizeof(Stamp)))) {}

const void* Timeline::status_of(size_t call) const { return &static_cast<const Stamp*>(stamps_.get())[call].status; }

Timeline::Reading Timeline::measure(std::vector<Call> calls, CUstream stream) const {
  calls.push_back(Call::of({}, context_.idle_function(), {}, status_of(calls_), {}));
  Chain chain(context_.handle(), std::move(calls), context_.hardware().overlaps_launches());
  chain.record();
  std::vector<Stamp> stamps(calls_ + 1);
  check(driver().cuMemsetD8Async(to_device_pointer(stamps_.get()), 0, stamps.size() * sizeof(Stamp), stream),
        "clear memory");
  chain.launch(stream);
  check(driver().cuStreamSynchronize(stream), "run the kernels");
  context_.copy(stamps.data(), stamps_.get(), stamps.size() * sizeof(Stamp));
  Reading reading;
  for (const Stamp& stamp : stamps) {
    reading.starts.push_back(
        1e-9 * static_cast<double>(static_cast<int64_t>(stamps[0].inverted_nanoseconds - stamp.inverted_nanoseconds)));
    if (reading.fault == Fault::none) reading.fault = stamp.status;
  }
  return reading;
}

}  // namespace marquet::core::cuda
