#pragma once

#include "backends/gpu/source.hpp"

// Writes the text that brings an operand into shared memory, in the type that tensor cores take.
namespace marquet::core::cuda {

// Sixteen bytes that one thread stages.
struct Chunk {
  gpu::Points lanes;  // In the operand. One beyond its shape gives 0.
  std::string place;  // The offset in shared memory.
  Guards needed;      // Whether the thread has this chunk at all.
};

// The function of tiles.cuh that packs registers into a chunk.
std::string_view chunk_function(Type element);

// Whether the chunk lies in memory just as it is needed, so that it can be copied without passing through registers.
bool is_copy(const gpu::KernelSource& source, const Operand& operand, const Chunk& chunk, Type element);

// Writes now whatever does not depend on the variable `step`. The function that it returns writes the rest.
std::function<void()> start_staging(gpu::KernelSource& source, const Operand& operand, const std::vector<Chunk>& chunks,
                                    Type element, Expr step);

}  // namespace marquet::core::cuda
