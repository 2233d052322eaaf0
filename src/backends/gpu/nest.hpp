#pragma once

#include "backends/gpu/formula_text.hpp"

namespace marquet::core::gpu {

// How threads share a loop nest. Its leading axes are the domain, whose points are independent, and the rest are the
// window, over which something is folded.
struct Spread {
  std::vector<int> lanes;  // By axis: the adjacent points that one thread takes.
  // The axes along which neighbouring threads move: one of the domain's, and one of the window's. -1 means the last.
  int fast = -1, fast_in_window = -1;
  int width = 1;    // Threads of a group that share a window. This and the next three are powers of two.
  int cluster = 1;  // Groups that share a window.
  int inner = 1;    // Threads along the domain between one of those and the next.
  int threads = 1;  // In a group.
  int unroll = 1;   // Blocks of the window that a thread reads at a time.
};

// What a thread does with the window.
struct Work {
  int most_points = 1;        // To read at a time.
  int64_t fold_bytes = 4;     // Of all that is folded for one point of the domain.
  int element_bytes = 4;      // Of what is read.
  bool holds_window = false;  // Whether it pays to read all of it in one step.
  int most_blocks = 32;       // The most runs of lanes in a step.
};

// Completes a spread of which the lanes and axes are chosen, so that it fills the machine.
Spread fill_machine(Spread spread, const KernelSource& source, const Machine& machine, const Shape& shape,
                    size_t domain_rank, const Work& work);

// The threads that keep a machine busy.
inline int64_t busy_threads(const Machine& machine) { return int64_t{machine.units} * machine.aims.unit_threads; }

// Writes the skeleton of a kernel that follows a spread.
class Nest {
 public:
  Nest(KernelSource& source, Shape shape, size_t domain_rank, Spread spread);

  // This thread's points of the domain.
  const Points& points() const { return points_; }
  // Which of the group's threads that share a window this is.
  Expr member() const { return member_; }
  // Points of the window in one step, and whether one step covers it.
  int step_points() const;
  bool is_single_step() const { return steps_ == 1; }

  // Writes a loop over the window. `body` gets whole points: for each one of the domain, step_points() of them.
  void each_step(const std::function<void(const Points&)>& body);
  // The same for an anchor that folds the window and then runs the epilogue at the thread's points of the domain, given
  // `results`. `body` passes the step's operands to `load`. The function returned writes the rest of the epilogue.
  using Load = std::function<void(std::vector<FormulaText*>)>;
  std::function<void()> fold_steps(const Registers& results,
                                   const std::function<void(const Points&, const Load&)>& body);
  // Declares name[count], filled with `value`.
  void declare(Type type, std::string_view name, size_t count, std::string_view value);
  // Folds each of name[count] over the threads that share a window. All of them get the results.
  void combine(Type type, std::string_view name, size_t count, Op fold);
  // Opens a block for the threads that have points of their own; for one of each window's threads, if `once`.
  void open_owners(bool once);

  Launch finish(std::string_view kind);

 private:
  // Partial results in shared memory, as [part][column]. Each slot of the group has some columns.
  struct Partials {
    std::string array;
    int parts, columns;
  };
  bool is_shared() const { return spread_.width * spread_.cluster > 1; }
  void fold_parts(Type type, Op fold, const std::string& into, const Partials& partials, const std::string& first,
                  int stride);
  Partials fewer_parts(Type type, Op fold, const Partials& partials, int parts, int groups);

  Index place(Expr slot) const;
  Points block_at(Index blocks, size_t first_axis, size_t last_axis) const;

  KernelSource& source_;
  Shape shape_, blocks_;
  size_t domain_rank_;
  Spread spread_;
  Expr slots_, steps_, member_, slot_in_group_, group_in_cluster_;
  Points points_;
};

// "into = fold(into, value);"
void write_fold(KernelSource& source, Op fold, Type type, const std::string& into, const std::string& value);

}  // namespace marquet::core::gpu
