#pragma once

#include "backends/gpu/source.hpp"

namespace marquet::core::gpu {

// One factor of a tile of a matrix product, held in shared memory as f32 or i32. A line is a row of the left factor or
// a column of the right one, and `depth` elements of it are held at a time. Both counts are multiples of 4.
struct Panel {
  std::string name;  // Of its memory, a pointer that the kernel declares.
  Type type;
  int lines, depth;
  int own_lines;     // Those that one thread multiplies. A multiple of 4 unless `along_depth`.
  bool along_depth;  // Whether a line's elements are adjacent, rather than the lines at one depth.

  // Padded so that threads that read different lines hit different banks.
  int stride() const { return along_depth ? depth + (depth % 8 == 0 ? 4 : 0) : lines; }
  int elements() const { return stride() * (along_depth ? lines : depth); }
  Expr offset(Expr line, Expr at) const { return along_depth ? line * stride() + at : at * stride() + line; }
  // Threads that between them have all the lines, and line `number` of one of them.
  int owners() const { return lines / own_lines; }
  Expr line_of(Expr owner, int number) const;
};

// Copies an operand into a panel by way of registers, so that other work can come between the loads and the stores.
class Staging {
 public:
  // Declares the registers. `thread` ranges over the `threads` of the group.
  Staging(KernelSource& source, Panel panel, Expr thread, int threads);

  // `point` gives the operand's index for a line and a depth of the panel. Beyond its shape, the panel holds 0.
  void load(const Operand& operand, const std::function<Index(Expr line, Expr at)>& point);
  void store();

 private:
  KernelSource& source_;
  Panel panel_;
  Points places_;  // [line, depth], in runs of 4.
};

// Adds the products of a thread's lines over four depths, from `at` on, to sums[left line * right lines + right line].
void multiply_panels(KernelSource& source, const Panel& left, Expr left_owner, const Panel& right, Expr right_owner,
                     Expr at, std::string_view sums);

// Stores registers[first] to registers[first + 3] at an offset that is a multiple of 4.
void store_four(KernelSource& source, Type type, std::string_view memory, Expr offset, std::string_view registers,
                size_t first);

}  // namespace marquet::core::gpu
