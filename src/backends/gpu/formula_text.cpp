#include "backends/gpu/formula_text.hpp"

#include <algorithm>
#include <set>

#include "ir/scalar.hpp"

namespace marquet::core::gpu {
namespace {

// Phases from `arithmetic` on alternate between computing and loading at the positions so computed.
enum Phase : uint8_t { constant_loads, other_loads, arithmetic };

constexpr int vector_bytes = 16;

void add_guard(Guards& guards, const Guard& guard) {
  if (std::ranges::count(guards, guard) == 0) guards.push_back(guard);
}

uint64_t axes_used(const Instruction& instruction) {
  uint64_t axes = instruction.index[0].axes();
  for (const Guard& guard : instruction.guards) axes |= guard.position.axes();
  return axes;
}

// Copies the formula as it is at one point. `integer` tells the anchor's results at different points apart.
std::vector<Scalar> copy_at(FormulaWriter& writer, const Formula& formula, const Shape& shape, const Index& point,
                            int point_number, Guards& own_guards) {
  std::vector<Guards> by_axis;
  for (size_t axis = 0; axis < shape.size(); ++axis) by_axis.push_back(guards_of({point[axis]}, {shape[axis]}));
  std::vector<Scalar> copies;
  const Replacement move = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == Atom::axis) return point[atom.number];
    if (atom.kind != Atom::datum) return {};
    // A bound whose guards never hold at this point has become a constant.
    const Scalar bound = copies[atom.number];
    return writer[bound].op == Op::bound ? Expr::datum(bound.instruction(), atom.left) : 0;
  };
  for (const Instruction& original : formula.code) {
    Instruction copy = original;
    for (int& argument : copy.arguments) argument = argument < 0 ? argument : copies[argument].instruction();
    for (Expr& position : copy.index) position = replace(position, move);
    for (Guard& guard : copy.guards) guard = coarsened({replace(guard.position, move), guard.extent});
    if (copy.op == Op::load) {
      for (const Guard& guard : copy.guards) add_guard(own_guards, guard);
    }
    if (copy.op == Op::result) copy.integer = point_number;
    if (copy.accesses_memory() || copy.op == Op::bound) {
      // A load is safe beyond the end of an axis that it does not use, and stays shared if it has no guard there.
      const uint64_t axes = copy.op == Op::load ? axes_used(original) : ~uint64_t{0};
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if ((axes >> axis & 1) != 0 && !by_axis[axis].empty()) add_guard(copy.guards, by_axis[axis][0]);
      }
    }
    copies.push_back(writer.add(std::move(copy)));
  }
  std::vector<Scalar> results;
  for (const int result : formula.results) results.push_back(copies[result]);
  return results;
}

bool is_narrow_float(Type type) { return type == f16 || type == bf16; }
std::string_view narrow_name(Type type) { return type == f16 ? "f16" : "bf16"; }

std::string widened(Type stored, const std::string& element) {
  if (is_narrow_float(stored)) return fmt::format("{}_to_f32({})", narrow_name(stored), element);
  return stored == boolean ? fmt::format("(u8)({} != 0)", element) : element;
}

std::string narrowed(Type stored, const std::string& value) {
  return is_narrow_float(stored) ? fmt::format("f32_to_{}({})", narrow_name(stored), value) : value;
}

// Vectors of every element type travel as unsigned words.
std::string_view words_type(size_t bytes) {
  return bytes == 2 ? "u16" : bytes == 4 ? "u32" : bytes == 8 ? "uint2" : "uint4";
}

std::string vector_of(const std::vector<std::string>& words) {
  if (words.size() == 1) return words[0];
  std::string list;
  for (const std::string& word : words) list += (list.empty() ? "" : ", ") + word;
  return fmt::format("make_uint{}({})", words.size(), list);
}

std::string zeros(size_t bytes, size_t lanes) {
  return vector_of(std::vector<std::string>(lanes == 1 ? 1 : (bytes + 3) / 4, "0"));
}

std::string pack_elements(Type stored, const std::vector<std::string>& elements) {
  const size_t size = size_of(stored);
  std::vector<std::string> words;
  for (size_t lane = 0; lane < elements.size(); ++lane) {
    const std::string bits = stored == f32 ? fmt::format("bits_of_f32({})", elements[lane])
                                           : fmt::format("(u32)(u{})({})", size * 8, elements[lane]);
    if (const size_t shift = lane * size % 4 * 8; shift == 0) {
      words.push_back(bits);
    } else {
      words.back() += fmt::format(" | {} << {}", bits, shift);
    }
  }
  return vector_of(words);
}

std::string pack_values(Type stored, const std::vector<std::string>& values) {
  if (!is_narrow_float(stored)) return pack_elements(stored, values);
  std::vector<std::string> words;
  for (size_t lane = 0; lane < values.size(); lane += 2) {
    words.push_back(fmt::format("pack_{}({}, {})", narrow_name(stored), values[lane], values[lane + 1]));
  }
  return vector_of(words);
}

std::string unpack(Type stored, const std::string& vector, size_t lanes, size_t lane) {
  const size_t size = size_of(stored);
  const std::string word = lanes * size > 4 ? fmt::format("{}.{}", vector, "xyzw"[lane * size / 4]) : vector;
  if (stored == f32) return fmt::format("f32_from_bits({})", word);
  const size_t shift = lane * size % 4 * 8;
  // NVIDIA's compilers take signed bytes 0 and 2 of a word for its two halves when they form a dot product.
  const bool hides = shift == 16 && !is_float(stored);
  return fmt::format("({})({} >> {})", type_name(stored), hides ? fmt::format("hidden({})", word) : word, shift);
}

}  // namespace

FormulaText::FormulaText(KernelSource& source, const Formula& formula, const Shape& shape, const Points& points,
                         Registers anchor_results)
    : source_(source), anchor_results_(std::move(anchor_results)), shape_(shape), points_(points) {
  FormulaWriter writer;
  std::vector<Scalar> results;
  for (int number = 0; number < std::ssize(points); ++number) {
    for (const Scalar result : copy_at(writer, formula, shape, points[number], number, own_guards_)) {
      results.push_back(result);
    }
  }
  formula_ = writer.finish(results);
  values_.resize(formula_.code.size());
  loaded_.resize(formula_.code.size());
  is_masked_.resize(formula_.code.size(), true);
  assign_phases();
  find_runs();
  idioms_ = find_idioms(formula_);
}

void FormulaText::assign_phases() {
  for (const Instruction& instruction : formula_.code) {
    int latest = -1;
    const auto note_datum = [&](const Atom& atom) {
      if (atom.kind == Atom::datum) latest = std::max(latest, phases_[atom.number]);
    };
    for (const Expr position : instruction.index) for_each_variable(position, note_datum);
    for (const Guard& guard : instruction.guards) for_each_variable(guard.position, note_datum);
    for (const int argument : instruction.arguments) latest = std::max(latest, argument < 0 ? -1 : phases_[argument]);

    if (instruction.op != Op::load) {
      phases_.push_back(std::max<int>(arithmetic, latest + latest % 2));
    } else if (latest >= 0) {
      phases_.push_back(latest + 1);
    } else {
      phases_.push_back(source_.buffer(instruction.source).role == Buffer::constant ? constant_loads : other_loads);
    }
  }
}

void FormulaText::find_runs() {
  const auto& code = formula_.code;
  std::multimap<std::pair<int, uint64_t>, int> left;  // By source and offset.
  const auto key = [](const Instruction& access, int lane) {
    return std::pair(access.source, (access.index[0] + lane).hash());
  };
  const auto neighbour = [&](int first, int lane) {
    auto found = left.end();
    for (auto [entry, end] = left.equal_range(key(code[first], lane)); entry != end; ++entry) {
      const Instruction& other = code[entry->second];
      if (other.op != code[first].op || other.index[0] != code[first].index[0] + lane) continue;
      if (other.op == Op::load && phases_[entry->second] != phases_[first]) continue;
      if (found == left.end() || other.guards == code[first].guards) found = entry;
    }
    return found;
  };
  std::vector<int> accesses;
  for (int number = 0; number < std::ssize(code); ++number) {
    if (!code[number].accesses_memory()) continue;
    accesses.push_back(number);
    left.emplace(key(code[number], 0), number);
  }
  std::vector<bool> taken(code.size());
  for (int lanes = vector_bytes; lanes >= 1; lanes /= 2) {
    for (const int first : accesses) {
      const size_t size = size_of(stored_type(first));
      const bool fits = lanes == 1 || (size <= 4 && lanes * size <= vector_bytes);
      if (taken[first] || !fits || code[first].index[0] % lanes != 0) continue;
      Run run{first};
      for (int lane = 1; lane < lanes && std::ssize(run) == lane; ++lane) {
        if (const auto found = neighbour(first, lane); found != left.end()) run.push_back(found->second);
      }
      if (std::ssize(run) < lanes) continue;
      for (const int member : run) {
        taken[member] = true;
        auto entry = left.lower_bound(key(code[member], 0));
        while (entry->second != member) ++entry;
        left.erase(entry);
      }
      runs_.push_back(std::move(run));
    }
  }
  std::ranges::sort(runs_);
}

std::string FormulaText::named(std::string_view type, const std::string& text) {
  auto [entry, is_new] = names_.try_emplace(text);
  if (is_new) {
    entry->second = source_.fresh_name(type == "bool" ? "if" : "at");
    source_.line("const {} {} = {};", type, entry->second, text);
  }
  return entry->second;
}

std::string FormulaText::condition(const Guards& guards) {
  return guards.empty() ? "true" : named("bool", source_.text(guards));
}

std::string FormulaText::condition(const Run& run) {
  Guards all;
  for (const int member : run) {
    for (const Guard& guard : formula_.code[member].guards) add_guard(all, guard);
  }
  return condition(all);
}

std::string FormulaText::variable_offset(int number) {
  const Expr offset = formula_.code[number].index[0];
  return offset.is_constant() ? "0" : named("idx", source_.text(offset - offset.constant()));
}

std::string FormulaText::element(int number) {
  const Instruction& access = formula_.code[number];
  return fmt::format("a{}[{} + {}]", access.source, variable_offset(number), access.index[0].constant());
}

std::string FormulaText::vector_at(const Run& run) {
  if (run.size() == 1) return element(run[0]);
  return fmt::format("*(GLOBAL {}{}*)&{}", formula_.code[run[0]].op == Op::load ? "const " : "",
                     words_type(run.size() * size_of(stored_type(run[0]))), element(run[0]));
}

bool FormulaText::is_uniform(const Run& run) const {
  return std::ranges::all_of(run,
                             [&](int member) { return formula_.code[member].guards == formula_.code[run[0]].guards; });
}

// An aligned vector of which one lane is in the buffer then lies in it entirely, and no thread is writing to it.
bool FormulaText::may_read_whole(const Run& run) const {
  const int argument = formula_.code[run[0]].source;
  return source_.buffer(argument).elements % std::ssize(run) == 0 &&
         std::ranges::count(source_.kernel().node.writes(), argument) == 0;
}

// Lanes whose guards fail are 0.
std::string FormulaText::guarded_vector(const Run& run) {
  const Type stored = stored_type(run[0]);
  const std::string whole = condition(run), vector = vector_at(run);
  if (whole == "true") return vector;
  if (is_uniform(run))
    return fmt::format("{} ? {} : {}", whole, vector, zeros(run.size() * size_of(stored), run.size()));
  std::vector<std::string> lanes;
  for (const int member : run) {
    const std::string holds = condition(Run{member});
    lanes.push_back(fmt::format("{} ? {} : 0", holds, element(member)));
  }
  return fmt::format("{} ? {} : {}", whole, vector, pack_elements(stored, lanes));
}

void FormulaText::write_load(const Run& run) {
  const Type stored = stored_type(run[0]);
  const size_t bytes = run.size() * size_of(stored);
  const bool reads_spare_lanes = !is_uniform(run) && may_read_whole(run);
  std::string text;
  if (reads_spare_lanes) {
    for (const int member : run) text += (text.empty() ? "" : " | ") + condition(Run{member});
    text = fmt::format("({}) ? {} : {}", text, vector_at(run), zeros(bytes, run.size()));
  } else {
    text = guarded_vector(run);
  }
  const std::string name = source_.fresh_name("load");
  source_.line("const {} {} = {};", run.size() == 1 ? type_name(stored) : words_type(bytes), name, text);

  for (size_t lane = 0; lane < run.size(); ++lane) {
    const int member = run[lane];
    loaded_[member] = run.size() == 1 ? name : unpack(stored, name, run.size(), lane);
    if (!reads_spare_lanes) continue;
    // A guard that all lanes have is already applied, and one of the shape alone need not be.
    Guards needed = formula_.code[member].guards;
    std::erase_if(needed, [&](const Guard& guard) {
      return std::ranges::count(own_guards_, guard) == 0 || std::ranges::all_of(run, [&](int other) {
               return std::ranges::count(formula_.code[other].guards, guard);
             });
    });
    if (!needed.empty()) loaded_[member] = fmt::format("({} ? {} : 0)", condition(needed), loaded_[member]);
    is_masked_[member] = false;
  }
}

void FormulaText::write_store(const Run& run) {
  const Type stored = stored_type(run[0]);
  std::vector<std::string> values;
  std::string one_by_one;
  for (const int member : run) {
    const Instruction& store = formula_.code[member];
    std::string value = values_[store.arguments[0]];
    if (store.type != register_type(stored)) value = spell(Op::cast, register_type(stored), store.type, {&value, 1});
    values.push_back(value);
    const std::string holds = condition(store.guards);
    one_by_one += fmt::format(" if ({}) {} = {};", holds, element(member), narrowed(stored, value));
  }
  const std::string whole = condition(run), target = vector_at(run);
  source_.line("{}{} = {};", whole == "true" ? "" : fmt::format("if ({}) ", whole), target,
               run.size() == 1 ? narrowed(stored, values[0]) : pack_values(stored, values));
  if (!is_uniform(run)) source_.line("else {{{} }}", one_by_one);
}

// A sum of squares costs one instruction for each value, and nearly always shows that the exact test is not needed.
void FormulaText::write_overflow_check() {
  std::string squares = "0.0f", exact;
  for (const Instruction& store : formula_.code) {
    if (store.op != Op::store || !source_.buffer(store.source).narrowed) continue;
    const Type stored = source_.buffer(store.source).type;
    const Instruction& maker = formula_.code[store.arguments[0]];
    if (!is_narrow_float(stored) || (maker.op == Op::load && source_.buffer(maker.source).type == stored)) continue;
    const std::string& value = values_[store.arguments[0]];
    squares = named("f32", fmt::format("fma((f32){0}, (f32){0}, {1})", value, squares));
    exact += fmt::format("{}({} & overflows_{}({}))", exact.empty() ? "" : " | ", condition(store.guards),
                         narrow_name(stored), value);
  }
  if (exact.empty()) return;
  source_.line("if (!({} < 4e9f)) {{ RARELY(); if ({}) *status = {}; }}", squares, exact,
               static_cast<int>(Fault::overflow));
}

void FormulaText::write_value(int number) {
  const Instruction& instruction = formula_.code[number];
  std::vector<std::string> arguments;
  for (const int argument : instruction.arguments) {
    if (argument >= 0) arguments.push_back(values_[argument]);
  }
  std::string text;
  switch (instruction.op) {
    case Op::store:
      return;
    case Op::constant:
      values_[number] = literal(instruction);
      return;
    case Op::position:
      text = source_.text(instruction.index[0]);
      break;
    case Op::inside:
      text = condition(instruction.guards);
      break;
    case Op::load:
      text = widened(stored_type(number), loaded_[number]);
      break;
    case Op::result:
      text = anchor_results_(static_cast<int>(instruction.integer), instruction.source);
      break;
    case Op::bound: {
      text = fmt::format("datum{}", number);
      source_.line("const idx {0} = (idx)({1} < 0 ? 0 : {1} < {2} ? {1} : {2} - 1);", text, arguments[0],
                   source_.text(instruction.index[0]));
      const std::string holds = condition(instruction.guards);
      source_.line("if ({} && {} != {}) *status = {};", holds, text, arguments[0],
                   static_cast<int>(Fault::index_out_of_range));
      break;
    }
    default:
      text = (source_.is_rough() ? spell_roughly : spell)(instruction.op, instruction.type,
                                                          formula_.code[instruction.arguments[0]].type, arguments);
  }
  if (const auto idiom = idioms_.find(number); idiom != idioms_.end()) {
    text = fmt::format(fmt::runtime(idiom->second.pattern), values_[idiom->second.argument], text);
  }
  values_[number] = source_.fresh_name("v");
  source_.line("const {} {} = {};", type_name(instruction.type), values_[number], text);
}

void FormulaText::write_loads(int phase) {
  for (const Run& run : runs_) {
    if (formula_.code[run[0]].op == Op::load && phases_[run[0]] == phase) write_load(run);
  }
}

void FormulaText::write_early(bool awaits) {
  write_loads(constant_loads);
  if (!awaits || !source_.dialect().overlaps_launches) return;
  std::set<std::string> names;
  for (const Run& run : runs_) {
    if (phases_[run[0]] == other_loads) names.insert({variable_offset(run[0]), condition(run)});
  }
  for (const std::string& name : names) source_.line("SETTLE({});", name);
}

void FormulaText::write_first_loads() { write_loads(other_loads); }

void FormulaText::write_rest() {
  int last_phase = arithmetic;
  for (const int phase : phases_) last_phase = std::max(last_phase, phase + phase % 2);
  for (int phase = arithmetic; phase <= last_phase; phase += 2) {
    for (int number = 0; number < std::ssize(phases_); ++number) {
      if (values_[number].empty() && phases_[number] <= phase) write_value(number);
    }
    write_loads(phase + 1);
  }
  for (const Run& run : runs_) {
    if (formula_.code[run[0]].op == Op::store) write_store(run);
  }
  write_overflow_check();
}

void FormulaText::finish_read(const Registers& into, const AccessOptions& options) {
  write_rest();
  const size_t count = formula_.results.size() / points_.size(), rank = shape_.size();
  const size_t first = options.outside.empty() ? rank : options.first_bounded_axis;
  for (int point = 0; point < std::ssize(points_); ++point) {
    const Guards inside = guards_of(part_of(points_[point], first, rank), part_of(shape_, first, rank));
    for (int result = 0; result < count; ++result) {
      const int number = formula_.results[point * count + result];
      const Instruction& instruction = formula_.code[number];
      Guards needed = inside;
      if (!needed.empty() && options.outside[result] == "0" && instruction.op == Op::load && is_masked_[number]) {
        std::erase_if(needed, [&](const Guard& guard) { return std::ranges::count(instruction.guards, guard); });
      }
      const std::string value =
          needed.empty() ? values_[number]
                         : fmt::format("{} ? {} : {}", condition(needed), values_[number], options.outside[result]);
      source_.line("{} = {};", into(point, result), value);
    }
  }
}

void start_formulas(KernelSource& source, const std::vector<FormulaText*>& formulas, bool awaits) {
  for (FormulaText* formula : formulas) formula->write_early(awaits);
  if (awaits) source.line("AWAIT_INPUTS();");
  for (FormulaText* formula : formulas) formula->write_first_loads();
}

}  // namespace marquet::core::gpu
