#include "backends/cuda/staging.hpp"

#include <algorithm>
#include <map>

#include "backends/gpu/indices.hpp"

namespace marquet::core::cuda {
namespace {

using gpu::KernelSource;

// More loads in flight than this spill registers.
constexpr size_t lanes_at_once = 64;

// The first `lanes` elements from `offset` on, if the guards hold.
struct Copy {
  int source;
  Expr offset, lanes;
  Guards guards;
};

Guards guards_at(const Instruction& load, const Index& point) {
  Guards guards;
  for (const Guard& guard : load.guards)
    guards.push_back(gpu::coarsened({substitute(guard.position, point), guard.extent}));
  return guards;
}

std::optional<Copy> as_copy(const KernelSource& source, const Operand& operand, const Chunk& chunk, Type element) {
  const Instruction* load = operand.formula.only_load();
  if (load == nullptr || source.buffer(load->source).type != storage_type(element)) return {};
  const Index &first = chunk.lanes.front(), &last = chunk.lanes.back();
  const auto count = std::ssize(chunk.lanes);
  Copy copy{load->source, substitute(load->index[0], first), count, guards_at(*load, first)};
  if (copy.offset % count != 0 || guards_at(*load, last) != copy.guards) return {};
  for (const int64_t lane : {int64_t{1}, count - 1}) {
    if (substitute(load->index[0], chunk.lanes[lane]) != copy.offset + lane) return {};
  }
  for (size_t axis = 0; axis < first.size(); ++axis) {
    const Guards inside = gpu::guards_of({first[axis]}, {operand.shape[axis]});
    if (inside == gpu::guards_of({last[axis]}, {operand.shape[axis]})) {
      copy.guards.insert(copy.guards.end(), inside.begin(), inside.end());
    } else if (last[axis] == first[axis] + count - 1) {
      copy.lanes = clamp(operand.shape[axis] - first[axis], 0, count);
    } else {
      return {};
    }
  }
  return copy;
}

Expr terms_using(Expr value, Expr variable) {
  Expr sum;
  for (const Term& term : value.terms()) {
    Expr factors = term.coefficient;
    for (const Atom* atom : term.factors) factors = factors * to_expr(*atom);
    if ((factors.axes() & variable.axes()) != 0) sum = sum + factors;
  }
  return sum;
}

// Gives the line that makes the copy. `starts` names the pointers that are declared so far.
std::string start_copy(KernelSource& source, const Chunk& chunk, const Copy& copy, Type element, Expr step,
                       std::map<std::string, std::string>& starts) {
  const Expr moving = terms_using(copy.offset, step) + copy.offset.constant();
  const auto [start, is_new] =
      starts.try_emplace(fmt::format("a{} + ({})", copy.source, source.text(copy.offset - moving)));
  if (is_new) {
    const auto at_first_step = [&](Expr value) {
      return replace(value,
                     [&](const Atom& atom) { return to_expr(atom) == step ? std::optional<Expr>(0) : std::nullopt; });
    };
    Guards needed = chunk.needed;
    for (const Guard& guard : copy.guards) needed.push_back({at_first_step(guard.position), guard.extent});
    start->second = source.fresh_name("start");
    source.line("auto* {0} = (const {1}*){2}; if ({3}) prefetch({0} + ({4}));", start->second, gpu::type_name(element),
                start->first, source.text(needed), source.text(at_first_step(moving)));
  }
  return fmt::format("if ({}) copy_chunk({}, {} + ({}) + {}, {} ? {} : 0);", source.text(chunk.needed), chunk.place,
                     start->second, source.text(moving - moving.constant()), moving.constant(),
                     source.text(copy.guards), source.text(copy.lanes * static_cast<int64_t>(size_of(element))));
}

void convert(KernelSource& source, const Operand& operand, std::span<const Chunk> chunks, Type element) {
  gpu::Points points;
  for (const Chunk& chunk : chunks) points.insert(points.end(), chunk.lanes.begin(), chunk.lanes.end());
  source.open();
  source.line("{} staged[{}];", gpu::type_name(operand.type()), points.size());
  source.read(operand, points, gpu::in_array("staged"), {.outside = {"0"}});
  for (size_t number = 0; number < chunks.size(); ++number) {
    source.line("if ({}) shared_at<uint4>({}) = {}(staged + {});", source.text(chunks[number].needed),
                chunks[number].place, chunk_function(element), number * chunks[0].lanes.size());
  }
  const Instruction* load = operand.formula.only_load();
  const bool is_exact =
      operand.formula.result().op == Op::round_f16 || (load != nullptr && source.buffer(load->source).type == f16);
  if (element == f16 && !is_exact) {
    source.line("if (overflows_f16(largest_magnitude(staged))) *status = {};", static_cast<int>(Fault::overflow));
  }
  source.close();
}

}  // namespace

std::string_view chunk_function(Type element) {
  return element == f32    ? "chunk_of_tf32"
         : element == f16  ? "chunk_of_f16"
         : element == bf16 ? "chunk_of_bf16"
                           : "chunk_of_bytes";
}

bool is_copy(const KernelSource& source, const Operand& operand, const Chunk& chunk, Type element) {
  return as_copy(source, operand, chunk, element).has_value();
}

std::function<void()> start_staging(KernelSource& source, const Operand& operand, const std::vector<Chunk>& chunks,
                                    Type element, Expr step) {
  std::vector<std::string> copies;
  std::vector<Chunk> converted;
  std::map<std::string, std::string> starts;
  for (const Chunk& chunk : chunks) {
    if (const auto copy = as_copy(source, operand, chunk, element)) {
      copies.push_back(start_copy(source, chunk, *copy, element, step, starts));
    } else {
      converted.push_back(chunk);
    }
  }
  return [=, &source] {
    for (const std::string& copy : copies) source.line("{}", copy);
    const size_t batch = lanes_at_once / chunks[0].lanes.size();
    for (size_t first = 0; first < converted.size(); first += batch) {
      convert(source, operand, std::span(converted).subspan(first, std::min(batch, converted.size() - first)), element);
    }
  };
}

}  // namespace marquet::core::cuda
