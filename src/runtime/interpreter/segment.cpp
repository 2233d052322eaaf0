#include "runtime/interpreter/segment.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/interpreter/rooms.hpp"

namespace marquet::core::interpreter {
namespace {

constexpr size_t cache_capacity = 32;

bool has_contents(const Held& tensor, const Array& expected) {
  if (tensor.shape != expected.shape) return false;
  if (tensor.memory.get() == expected.data.get() || expected.size() == 0) return true;
  return std::memcmp(tensor.to_host().data.get(), expected.data.get(), expected.bytes()) == 0;
}

// A symbol is 0 until the first extent that has it gives it a value.
bool bind(const Signature::Expected& expected, const Held& tensor, Integers& symbols) {
  if (tensor.type != expected.type || tensor.is_constant != expected.constant.has_value()) return false;
  if (expected.constant) return has_contents(tensor, *expected.constant);
  if (tensor.shape.size() != expected.shape.size()) return false;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const auto [fixed, symbol] = expected.shape[axis];
    const int64_t extent = tensor.shape[axis];
    if (symbol >= 0 && extent == 0) return false;
    if (symbol >= 0 && symbols[symbol] == 0) symbols[symbol] = extent;
    if (extent != (symbol >= 0 ? symbols[symbol] : fixed)) return false;
  }
  return true;
}

bool bind_contents(const Signature& signature, Match& match) {
  for (const auto& [port, contents] : signature.uses.fixed) {
    if (!has_contents(*match.tensors[signature.ports[port]], contents)) return false;
  }
  int fetched = -1;
  Array contents;
  for (const auto& [symbol, port, position] : signature.uses.symbols) {
    if (port != fetched) contents = match.tensors[signature.ports[port]]->to_host();
    fetched = port;
    if (position >= contents.size()) return false;
    match.symbols[symbol] = read_integer(contents.type, contents.data.get(), position);
  }
  return true;
}

bool applies(const Segment& segment, const Environment& environment, Match& match) {
  const Signature& signature = segment.signature;
  const Sizes& sizes = segment.report.plan.sizes;
  match.tensors.resize(signature.tensors.size());
  match.symbols.assign(sizes.examples().size(), 0);
  for (const Signature::Read& read : signature.reads) {
    const Content& content = environment[read.slot];
    const std::span<const Held> tensors = tensors_of(content);
    if (kind_of(content) != read.kind || tensors.size() != read.count) return false;
    for (size_t number = 0; number < read.count; ++number) {
      if (!bind(signature.tensors[read.first + number], tensors[number], match.symbols)) return false;
      match.tensors[read.first + number] = &tensors[number];
    }
  }
  if (!bind_contents(signature, match)) return false;
  for (const Signature::Roomy& roomy : signature.rooms) {
    match.symbols[roomy.symbol] = room_for(roomy, *match.tensors[signature.ports[roomy.port]], match.symbols);
  }
  return sizes.admit(match.symbols);
}

}  // namespace

std::shared_ptr<const SegmentCache::List> SegmentCache::segments() const {
  const std::lock_guard lock(mutex_);
  return segments_;
}

std::optional<Match> SegmentCache::find(const Environment& environment, bool is_wide) const {
  const auto list = segments();
  if (!list) return {};
  Match match;
  for (const auto& segment : *list) {
    if (segment->is_wide != is_wide || !applies(*segment, environment, match)) continue;
    match.segment = segment;
    return match;
  }
  return {};
}

void SegmentCache::add(std::shared_ptr<const Segment> segment) {
  const auto old = segments();
  List list = old ? *old : List();
  if (list.size() == cache_capacity) {
    list.erase(std::ranges::min_element(list, {}, [](const auto& entry) { return entry->last_run.load(); }));
  }
  list.push_back(std::move(segment));
  const std::lock_guard lock(mutex_);
  segments_ = std::make_shared<const List>(std::move(list));
}

}  // namespace marquet::core::interpreter
