#pragma once

#include <map>

#include "backends/gpu/source.hpp"

namespace marquet::core::gpu {

// How threads share a loop nest. Its leading axes are the domain, whose points are independent, and the rest are the
// window, over which something is folded.
struct Spread {
  std::vector<int> lanes;  // By axis: the adjacent points that one thread takes.
  // The axes along which neighbouring threads move: one of the domain's, and one of the window's. -1 means the last.
  int fast = -1, fast_in_window = -1;
  int across = -1;  // If set, neighbouring threads form patches over this axis and `fast`, as a transposition needs.
  int width = 1;    // Threads that share a window. This and the next two are powers of two.
  int inner = 1;    // Threads along the domain between one of those and the next.
  int threads = 1;  // In a group.
  int unroll = 1;   // Blocks of the window that a thread reads at a time.
};

// Completes a spread of which the lanes and axes are chosen, so that it fills the machine.
// `loads` is the most points to read at a time, and `bytes` the size of what is folded for one point of the domain.
Spread fill_machine(Spread spread, const KernelSource& source, const Machine& machine, const Shape& shape,
                    size_t domain_rank, int loads, int64_t bytes);

// The threads that keep a machine busy.
inline int64_t busy_threads(const Machine& machine) { return int64_t{machine.units} * 512; }

// Writes the skeleton of a kernel that follows a spread.
class Nest {
 public:
  Nest(KernelSource& source, Shape shape, size_t domain_rank, Spread spread);

  // This thread's points of the domain.
  const Points& points() const { return points_; }
  // Which of the threads that share a window this is.
  Expr member() const { return member_; }
  // Points of the window in one step, and whether one step covers it.
  int step_points() const;
  bool is_single_step() const { return steps_ == 1; }

  // Writes a loop over the window. `body` gets whole points: for each one of the domain, step_points() of them.
  void each_step(const std::function<void(const Points&)>& body);
  // Declares name[count], filled with `value`.
  void declare(Type type, std::string_view name, size_t count, std::string_view value);
  // Folds name[n], for each point n of the domain, over the threads that share a window. All of them get the result.
  void combine(Type type, std::string_view name, Op fold);
  // Opens a block for the threads that have points of their own; for one of each window's threads, if `once`.
  void open_owners(bool once);

  Launch finish(std::string_view kind);

 private:
  Index place(Expr slot) const;
  Points block_at(Index blocks, size_t first_axis, size_t last_axis) const;

  KernelSource& source_;
  Shape shape_, blocks_;
  size_t domain_rank_;
  Spread spread_;
  int patch_across_ = 1, patch_fast_ = 1;
  Expr slots_, steps_, member_;
  Points points_;
  std::map<Type, std::string> exchanges_;
};

// "into = fold(into, value);"
void write_fold(KernelSource& source, Op fold, Type type, const std::string& into, const std::string& value);

}  // namespace marquet::core::gpu
