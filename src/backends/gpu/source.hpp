#pragma once

#include "backends/gpu/dialect.hpp"
#include "plan/plan.hpp"

namespace marquet::core::gpu {

// The name of every generated kernel function.
inline constexpr const char* entry_point = "marquet_kernel";

// One kernel, ready to compile and launch. Its parameters are a pointer for each of `buffers`, aligned to 16 bytes;
// a pointer to the u32 that takes a Fault; and an i64 for each of `symbols`.
struct Launch {
  std::string source;  // Equal for kernels that do the same work on other buffers.
  std::vector<int> buffers, symbols;
  Shape grid;  // In groups, along one to three axes.
  int threads = 1;
  int64_t dynamic_shared_bytes = 0;
  std::string schedule = {};  // For reports.
};

// Positions at which one thread evaluates a formula, in terms of a KernelSource's variables. They may lie beyond the
// end of an axis: such a point touches no memory that it should not, and raises no fault.
using Points = std::vector<Index>;
// Each point, followed by its neighbours along `axis`: `lanes` in all, `step` apart.
Points along(const Points& points, int axis, int lanes, Expr step = 1);

// The conditions for a point to lie inside `shape`, without those that always hold.
Guards guards_of(const Index& point, const Shape& shape);

// Names the register that holds a result at a point.
using Registers = std::function<std::string(int point, int result)>;
// name[point]
Registers in_array(std::string name);

struct AccessOptions {
  // What each result of an operand is at a point beyond its shape. If empty, it may be anything.
  std::vector<std::string> outside = {};
  // Along the axes before this one, a point beyond the shape may give anything even so.
  size_t first_bounded_axis = 0;
  // Puts AWAIT_INPUTS() after the loads of constants and before all other accesses.
  bool awaits = false;
};

// Writes the text of one kernel. For example, eight channels of a pixel:
//   const Expr pixel = source.variable("pixel", pixels), run = source.variable("run", ceil_div(channels, 8));
//   source.read(operand, along({{pixel, run * 8}}, 1, 8), in_array("x"));
// Accesses become vectors wherever the algebra proves them adjacent and aligned, so state a position as run * 8 rather
// than as a variable that happens to be a multiple of 8.
class KernelSource {
 public:
  // Assumes that each symbol of the kernel stays in its bucket: 1, 2 to 4, 5 to 16, and so on. Both must outlive this.
  KernelSource(Plan& plan, const Kernel& kernel, const Dialect& dialect);

  const Kernel& kernel() const { return kernel_; }
  const Dialect& dialect() const { return dialect_; }
  const Buffer& buffer(int argument) const { return plan_.buffer_of(kernel_, argument); }
  Sizes& sizes() const { return plan_.sizes; }
  // Whether the `precision` option narrows all that the kernel stores, so that it may use spell_roughly().
  bool is_rough() const { return is_rough_; }
  // A size at the top of the buckets. Tiles chosen by it give the same text throughout them.
  int64_t estimate(Expr size) const;

  // The kernel's parameter list, in which argument n, if the kernel uses it, is called a<n>; and the names alone, to
  // pass them on.
  std::string parameters() const;
  std::string arguments() const;

  // Stands for a variable of the text, of type `idx`, whose value must lie in [0, extent).
  Expr variable(const std::string& name, Expr extent);
  // The same, and declares it.
  Expr define(const std::string& name, std::string_view value, Expr extent);
  // An `idx` expression, and a condition.
  std::string text(Expr value) const;
  std::string text(const Guards& guards) const;

  template <class... Arguments>
  void line(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
    add_line(fmt::vformat(format, fmt::make_format_args(arguments...)));
  }
  // Starts a block after `head`, such as "if (...)", and ends one.
  void open(std::string_view head = "");
  void close();
  // Opens a loop, and gives its counter.
  Expr loop(const std::string& name, Expr count, bool unrolled = false);
  // A name that nothing else in the kernel has.
  std::string fresh_name(std::string_view stem);
  // Declares an array in the group's shared memory, aligned to 16 bytes, for a kernel made by finish().
  std::string shared_array(Type type, int64_t count);

  // Assigns the operand's results to registers that the caller has declared. Points share equal loads and arithmetic.
  void read(const Operand& operand, const Points& points, const Registers& into, const AccessOptions& options = {},
            const Registers& anchor_results = {});
  // The same in two parts, like start_write() below.
  std::function<void()> start_read(const Operand& operand, const Points& points, const Registers& into,
                                   const AccessOptions& options = {}, const Registers& anchor_results = {});
  // Runs the kernel's epilogue at points of its domain.
  void write(const Points& points, const Registers& anchor_results, const AccessOptions& options = {});
  // The same in two parts, so that the epilogue's loads are in flight while the anchor works. This writes the loads,
  // and the function that it returns writes the rest, in the same block or one inside it.
  std::function<void()> start_write(const Points& points, const Registers& anchor_results,
                                    const AccessOptions& options = {});

  // The lines written since the last call: the body of a function for a hand-written template.
  std::string take_lines();
  // A launch whose source is the prelude, the definition of `idx` (i32 where that is enough), and then `code`.
  Launch launch(std::string_view code, Shape grid, int threads) const;
  // A launch whose kernel has the lines written as its body.
  Launch finish(Expr groups, int threads, std::string schedule, int cluster = 1);

 private:
  void add_line(std::string_view text);

  Plan& plan_;
  const Kernel& kernel_;
  Dialect dialect_;
  std::vector<int> used_arguments_, symbols_;
  Integers bucket_tops_;
  bool wide_indices_ = false, is_rough_ = false;
  std::vector<std::string> variables_;  // By axis number.
  std::string declarations_, lines_;
  int depth_ = 1, names_ = 0;
};

}  // namespace marquet::core::gpu
