#include "backends/gpu/source.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <embedded/preludes.hpp>
#include <set>
#include <utility>

#include "backends/gpu/formula_text.hpp"

namespace marquet::core::gpu {
namespace {

// Leaves room for tiles that overshoot.
constexpr double largest_narrow_index = 1 << 30;

// Every index that the kernel computes, and the sizes that a schedule may count up to.
std::vector<Expr> expressions_of(const Node& node) {
  std::vector<Expr> found = joined(node.domain, {product(node.domain)});
  for (const Operand* operand : node.operands()) {
    const size_t first = node.as<Reduce>() != nullptr ? node.domain.size() : 0;
    found.push_back(product(part_of(operand->shape, first, operand->shape.size())));
  }
  if (const auto* custom = node.as<Custom>()) found = joined(found, custom->sizes);
  for (const Formula* formula : node.formulas()) {
    for (const Instruction& instruction : formula->code) {
      found.insert(found.end(), instruction.index.begin(), instruction.index.end());
      for (const Guard& guard : instruction.guards) found.insert(found.end(), {guard.position, guard.extent});
    }
  }
  return found;
}

// A bound on the size of the value and of every step in computing it.
double magnitude(Expr value, const Integers& symbols) {
  double sum = std::abs(static_cast<double>(value.constant()));
  for (const Term& term : value.terms()) {
    double size = std::abs(static_cast<double>(term.coefficient));
    for (const Atom* atom : term.factors) {
      if (atom->kind == Atom::symbol) {
        size *= static_cast<double>(symbols[atom->number]);
        continue;
      }
      const double left = magnitude(atom->left, symbols), right = magnitude(atom->right, symbols);
      if (std::max(left, right) > largest_narrow_index) return HUGE_VAL;
      const double divisor = atom->right.is_constant() ? right : 1;
      size *= atom->is_variable()             ? left
              : atom->kind == Atom::quotient  ? std::ceil(left / divisor)
              : atom->kind == Atom::remainder ? right
                                              : std::max(left, right);
    }
    sum += size;
  }
  return sum;
}

// A small error in what goes into a rounding or a test for equality can become a large one.
bool may_be_rough(const Plan& plan, const Kernel& kernel) {
  if (kernel.node.as<Sort>() != nullptr) return false;
  // From fp8 to fp8, the tensor cores' own sums are as rough, and the codes keep 4 bits.
  const auto* product = kernel.node.as<Contraction>();
  const auto stores_bytes = [&](int argument) { return plan.buffer_of(kernel, argument).type == u8; };
  if (product && product->multiply == f8e4m3fn && std::ranges::all_of(kernel.node.writes(), stores_bytes)) return true;
  for (const Formula* formula : kernel.node.formulas()) {
    for (const Instruction& step : formula->code) {
      if (step.op == Op::store && !plan.buffer_of(kernel, step.source).narrowed) return false;
      const bool jumps = step.op == Op::floor || step.op == Op::ceil || step.op == Op::round ||
                         step.op == Op::remainder || step.op == Op::equal || step.op == Op::bitcast ||
                         (step.op == Op::cast && !is_float(step.type));
      if (jumps && is_float(formula->code[step.arguments[0]].type)) return false;
    }
  }
  return true;
}

int64_t assume_bucket(Sizes& sizes, Expr symbol) {
  int64_t top = 1;
  while (top < sizes.example(symbol) && top <= INT64_MAX / 4) top *= 4;
  if (top > 1) sizes.less(top / 4, symbol);
  return sizes.less(top, symbol) ? INT64_MAX : top;
}

}  // namespace

Points along(const Points& points, int axis, int lanes, Expr step) {
  Points result;
  for (const Index& point : points) {
    for (int lane = 0; lane < lanes; ++lane) result.emplace_back(point)[axis] = point[axis] + step * lane;
  }
  return result;
}

Guards guards_of(const Index& point, const Shape& shape) {
  Guards guards;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!always_at_most(point[axis] + 1, shape[axis])) guards.push_back(coarsened({point[axis], shape[axis]}));
  }
  return guards;
}

Registers in_array(std::string name) {
  return [name = std::move(name)](int point, int) { return fmt::format("{}[{}]", name, point); };
}

KernelSource::KernelSource(Plan& plan, const Kernel& kernel, const Dialect& dialect)
    : plan_(plan),
      kernel_(kernel),
      dialect_(dialect),
      bucket_tops_(plan.sizes.examples()),
      is_rough_(may_be_rough(plan, kernel)) {
  std::set<int> arguments, symbols;
  for (const auto& list : {kernel.node.reads(), kernel.node.writes()}) arguments.insert(list.begin(), list.end());
  used_arguments_.assign(arguments.begin(), arguments.end());

  const std::vector<Expr> expressions = expressions_of(kernel.node);
  for (const Expr value : expressions) {
    for_each_variable(value, [&](const Atom& atom) {
      if (atom.kind == Atom::symbol) symbols.insert(atom.number);
    });
  }
  symbols_.assign(symbols.begin(), symbols.end());
  for (const int symbol : symbols_) bucket_tops_[symbol] = assume_bucket(plan.sizes, Expr::symbol(symbol));
  wide_indices_ = std::ranges::any_of(
      expressions, [&](Expr value) { return magnitude(value, bucket_tops_) > largest_narrow_index; });
}

int64_t KernelSource::estimate(Expr size) const {
  // The top of a bucket is no guide to a difference of symbols, nor to a product that may overflow there.
  const int64_t at_top = magnitude(size, bucket_tops_) < 1e18 ? evaluate(size, {.symbols = bucket_tops_}) : 0;
  return at_top > 0 ? at_top : plan_.sizes.example(size);
}

std::string KernelSource::parameters() const {
  const std::vector<int> written = kernel_.node.writes();
  std::string list;
  for (const int argument : used_arguments_) {
    const bool is_written = std::ranges::count(written, argument) > 0;
    list += fmt::format("GLOBAL {}{}* {}a{}, ", is_written ? "" : "const ", type_name(buffer(argument).type),
                        dialect_.overlaps_launches ? "" : "RESTRICT ", argument);
  }
  list += "GLOBAL u32* status";
  for (const int symbol : symbols_) list += fmt::format(", i64 s{}", symbol);
  return list;
}

std::string KernelSource::arguments() const {
  std::string list;
  for (const int argument : used_arguments_) list += fmt::format("a{}, ", argument);
  list += "status";
  for (const int symbol : symbols_) list += fmt::format(", s{}", symbol);
  return list;
}

Expr KernelSource::variable(const std::string& name, Expr extent) {
  const auto number = std::ranges::find(variables_, name) - variables_.begin();
  if (number == std::ssize(variables_)) variables_.push_back(name);
  invariant(number < 64, "a kernel has more variables than an Expr can tell apart");
  return Expr::axis(static_cast<int>(number), extent);
}

Expr KernelSource::define(const std::string& name, std::string_view value, Expr extent) {
  line("const idx {} = {};", name, value);
  return variable(name, extent);
}

std::string KernelSource::text(Expr value) const {
  return expression_text(value, [&](const Atom& atom) {
    if (atom.kind == Atom::axis) return variables_.at(atom.number);
    return fmt::format("{}{}", atom.kind == Atom::symbol ? "(idx)s" : "datum", atom.number);
  });
}

std::string KernelSource::text(const Guards& guards) const {
  std::string condition;
  for (const auto& [position, extent] : guards) {
    const bool may_be_low = !always_at_most(0, position), may_be_high = !always_at_most(position + 1, extent);
    if (!may_be_low && !may_be_high) continue;
    // With && compilers make branches, which keep loads from overlapping.
    if (!condition.empty()) condition += " & ";
    const bool is_one_test = may_be_low && may_be_high && always_at_most(0, extent);
    const char* pattern = is_one_test   ? "((uidx)({0}) < (uidx)({1}))"
                          : !may_be_low ? "({0} < {1})"
                          : may_be_high ? "({0} >= 0) & ({0} < {1})"
                                        : "({0} >= 0)";
    condition += fmt::format(fmt::runtime(pattern), text(position), text(extent));
  }
  return condition.empty() ? "true" : condition;
}

void KernelSource::add_line(std::string_view text) {
  lines_.append(2 * static_cast<size_t>(depth_), ' ').append(text).push_back('\n');
}

void KernelSource::open(std::string_view head) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  ++depth_;
}

void KernelSource::close() {
  --depth_;
  add_line("}");
}

Expr KernelSource::loop(const std::string& name, Expr count, bool unrolled) {
  open(fmt::format("{0}for (idx {1} = 0; {1} < {2}; ++{1})", unrolled ? "UNROLL " : "", name, text(count)));
  return variable(name, count);
}

std::string KernelSource::fresh_name(std::string_view stem) { return fmt::format("{}_{}", stem, names_++); }

std::string KernelSource::shared_array(Type type, int64_t count) {
  std::string name = fresh_name("shared");
  declarations_ += fmt::format("  SHARED_ARRAY {} {}[{}];\n", type_name(type), name, count);
  return name;
}

void KernelSource::read(const Operand& operand, const Points& points, const Registers& into,
                        const AccessOptions& options, const Registers& anchor_results) {
  open();
  start_read(operand, points, into, options, anchor_results)();
  close();
}

std::function<void()> KernelSource::start_read(const Operand& operand, const Points& points, const Registers& into,
                                               const AccessOptions& options, const Registers& anchor_results) {
  const auto formula = std::make_shared<FormulaText>(*this, operand.formula, operand.shape, points, anchor_results);
  start_formulas(*this, {formula.get()}, options.awaits);
  return [formula, into, options] { formula->finish_read(into, options); };
}

void KernelSource::write(const Points& points, const Registers& anchor_results, const AccessOptions& options) {
  open();
  start_write(points, anchor_results, options)();
  close();
}

std::function<void()> KernelSource::start_write(const Points& points, const Registers& anchor_results,
                                                const AccessOptions& options) {
  const Node& node = kernel_.node;
  const auto formula = std::make_shared<FormulaText>(*this, node.epilogue, node.domain, points, anchor_results);
  start_formulas(*this, {formula.get()}, options.awaits);
  return [this, formula] {
    open();
    formula->write_rest();
    close();
  };
}

std::string KernelSource::take_lines() { return std::exchange(lines_, {}); }

Launch KernelSource::launch(std::string_view code, Shape grid, int threads) const {
  Launch launch{.source = fmt::format("{0}\ntypedef i{1} idx;\ntypedef u{1} uidx;\n\n{2}\n{3}", dialect_.prelude,
                                      wide_indices_ ? 64 : 32, embedded::helpers_cl, code),
                .symbols = symbols_,
                .grid = std::move(grid),
                .threads = threads};
  for (const int argument : used_arguments_) launch.buffers.push_back(kernel_.arguments[argument]);
  return launch;
}

Launch KernelSource::finish(Expr groups, int threads, std::string schedule, int cluster) {
  Launch result = launch(
      fmt::format("KERNEL({}) {}{}({}) {{\n{}{}}}\n", threads, cluster > 1 ? fmt::format("CLUSTER({}) ", cluster) : "",
                  entry_point, parameters(), declarations_, take_lines()),
      {groups}, threads);
  result.schedule = std::move(schedule);
  return result;
}

}  // namespace marquet::core::gpu
