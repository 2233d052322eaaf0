#pragma once

#include "ir/node.hpp"

namespace marquet::core::gpu {

// Generated source is C in a small vocabulary, which each language defines in a prelude: see prelude.cuh.
struct Dialect {
  std::string_view language, prelude;
  int shuffle_width;  // Threads that can exchange registers with shuffle_xor(). 1 if none can.
  // Whether a kernel may start before the one that writes its input ends. A compiler may move a load through a restrict
  // pointer across AWAIT_INPUTS(), either way.
  bool overlaps_launches;
  // A caller's kernel in this language, and a format that makes it a function that other kernels can call.
  std::string Custom::*custom_source;
  std::string_view custom_frame;
};

// The back end defines AWAIT_INPUTS() ahead of CUDA source. A thread may pass it more than once.
const Dialect& cuda_dialect();
const Dialect& opencl_dialect();

// What a schedule strives for. The tuner tries other values.
struct Aims {
  int unit_threads = 512;  // Those that keep a unit busy.
  int group_threads = 256;
  int thread_points = 12;  // The least work that is worth sharing between two threads.
};

// What schedules are sized by.
struct Machine {
  Dialect dialect;
  int units = 1;                     // Multiprocessors or compute units.
  int threads = 1024;                // The most in one group.
  int64_t shared_bytes = 48 * 1024;  // The most that one group may declare.
  int cluster = 1;                   // The most groups that can run together and write to each other's shared memory.
  Aims aims = {};
};

// "f32", "i64" and so on. A boolean is a u8 that holds 0 or 1, and f16 and bf16 are their bits in a u16.
std::string_view type_name(Type type);
// A constant instruction.
std::string literal(const Instruction& constant);
std::string real_literal(Type type, double value);
// "sum + left * right" inside an anchor, where floats are rounded only once.
std::string multiply_add(Type type, const std::string& left, const std::string& right, const std::string& sum);
// A scalar primitive that gives `type`. Arguments are names or literals, and the first has type `from`.
std::string spell(Op op, Type type, Type from, std::span<const std::string> arguments);
// The same for a result that will be rounded to 16 bits. It may err by one part in 10,000.
std::string spell_roughly(Op op, Type type, Type from, std::span<const std::string> arguments);

}  // namespace marquet::core::gpu
