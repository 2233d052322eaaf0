// Interning, sums and products, and walks over an expression.

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "ir/polynomial.hpp"

namespace marquet::core {
namespace {

int64_t checked_sum(int64_t left, int64_t right) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(left, right, &sum), "a size is too large: {} + {} overflows", left, right);
  return sum;
}

int64_t checked_product(int64_t left, int64_t right) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(left, right, &product), "a size is too large: {} * {} overflows", left, right);
  return product;
}

void absorb(Summary& whole, const Summary& part) {
  whole.axes |= part.axes;
  whole.uses_data |= part.uses_data;
  whole.uses_symbols |= part.uses_symbols;
  whole.cost = std::min(whole.cost + part.cost, 1 << 28);
}

// By hash rather than address, so that generated source is the same in every process.
bool atom_before(const Atom* left, const Atom* right) {
  return std::tie(left->kind, left->number, interned(left).summary.hash, left) <
         std::tie(right->kind, right->number, interned(right).summary.hash, right);
}

bool term_before(const Term& left, const Term& right) {
  if (left.factors.size() != right.factors.size()) return left.factors.size() > right.factors.size();
  return std::ranges::lexicographical_compare(left.factors, right.factors, atom_before);
}

// Entries live as long as the process, so that an Expr can be a plain pointer.
template <class Entry>
class InternTable {
 public:
  template <class Same>
  const Entry* find(uint64_t hash, Same same, Entry* to_add = nullptr) {
    const std::lock_guard lock(mutex_);
    for (auto [entry, end] = entries_.equal_range(hash); entry != end; ++entry) {
      if (same(entry->second)) return &entry->second;
    }
    return to_add ? &entries_.emplace(hash, std::move(*to_add))->second : nullptr;
  }

 private:
  std::mutex mutex_;
  std::unordered_multimap<uint64_t, Entry> entries_;
};

int64_t evaluate(const Atom& atom, const Bindings& bindings) {
  if (atom.kind == Atom::symbol) return bindings.symbols[atom.number];
  if (atom.kind == Atom::axis) return bindings.axes[atom.number];
  if (atom.kind == Atom::datum) return bindings.data[atom.number];
  const int64_t left = evaluate(atom.left, bindings), right = evaluate(atom.right, bindings);
  if (atom.kind == Atom::minimum) return std::min(left, right);
  if (atom.kind == Atom::maximum) return std::max(left, right);
  // Sizes that break a graph's assumptions can reach this while those are being checked.
  if (right <= 0) return 0;
  return atom.kind == Atom::quotient ? floor_quotient(left, right) : left - floor_quotient(left, right) * right;
}

Expr replace(const Atom& atom, const Replacement& replacement) {
  if (atom.is_variable()) return replacement(atom).value_or(to_expr(atom));
  const Expr left = replace(atom.left, replacement), right = replace(atom.right, replacement);
  if (left == atom.left && right == atom.right) return to_expr(atom);
  if (atom.kind == Atom::minimum) return min(left, right);
  if (atom.kind == Atom::maximum) return max(left, right);
  return atom.kind == Atom::quotient ? left / right : left % right;
}

std::string to_string(const Atom& atom) {
  if (atom.is_variable()) return fmt::format("{}{}", "sid"[atom.kind], atom.number);
  constexpr const char* names[] = {"div", "mod", "min", "max"};
  return fmt::format("{}({}, {})", names[atom.kind - Atom::quotient], atom.left, atom.right);
}

}  // namespace

Expr Polynomial::make(std::vector<Term> terms, int64_t constant) {
  for (Term& term : terms) std::ranges::sort(term.factors, atom_before);
  std::ranges::sort(terms, term_before);
  Polynomial fresh;
  fresh.terms.reserve(terms.size());
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_sum(constant, term.coefficient);
    } else if (!fresh.terms.empty() && fresh.terms.back().factors == term.factors) {
      fresh.terms.back().coefficient = checked_sum(fresh.terms.back().coefficient, term.coefficient);
    } else {
      fresh.terms.push_back(std::move(term));
    }
  }
  std::erase_if(fresh.terms, [](const Term& term) { return term.coefficient == 0; });
  Expr result(constant);
  if (fresh.terms.empty()) return result;

  for (const Term& term : fresh.terms) {
    fresh.summary.hash = mix_hash(fresh.summary.hash, term.coefficient);
    for (const Atom* factor : term.factors) {
      fresh.summary.hash = mix_hash(fresh.summary.hash, interned(factor).summary.hash);
      absorb(fresh.summary, interned(factor).summary);
    }
  }
  const auto same = [&](const Polynomial& other) {
    return std::ranges::equal(fresh.terms, other.terms, [](const Term& left, const Term& right) {
      return left.coefficient == right.coefficient && left.factors == right.factors;
    });
  };
  static auto* table = new InternTable<Polynomial>;
  result.polynomial_ = table->find(fresh.summary.hash, same, &fresh);
  return result;
}

Expr make_atom(const Atom& atom) {
  const uint64_t hash = mix_hash(mix_hash(mix_hash(atom.kind, atom.number), atom.left.hash()), atom.right.hash());
  const auto same = [&](const Atom& other) {
    return atom.kind == other.kind && atom.number == other.number && atom.left == other.left &&
           atom.right == other.right;
  };
  static auto* table = new InternTable<InternedAtom>;
  if (const Atom* known = table->find(hash, same)) return to_expr(*known);

  InternedAtom fresh{atom, {.hash = hash, .cost = atom.is_variable() ? 1 : 4}, {}, {}};
  fresh.summary.uses_symbols = atom.kind == Atom::symbol;
  fresh.summary.uses_data = atom.kind == Atom::datum;
  if (atom.kind == Atom::axis) fresh.summary.axes = uint64_t{1} << atom.number;
  if (!atom.is_variable()) {
    absorb(fresh.summary, Polynomial::summary_of(atom.left));
    absorb(fresh.summary, Polynomial::summary_of(atom.right));
  }
  find_bounds(fresh);
  return to_expr(*table->find(hash, same, &fresh));
}

Expr to_expr(const Atom& atom) {
  return remembered(reinterpret_cast<intptr_t>(&atom), 0, [&] { return Polynomial::make({{1, {&atom}}}); });
}

Expr Expr::symbol(int number) { return make_atom({Atom::symbol, number, 0, 0}); }

Expr Expr::axis(int number, Expr extent) {
  require(number < 64, "an operator needs more than 64 nested loops: the rank is too high");
  if (extent.is_constant() && extent.constant() <= 1) return 0;
  return remembered(number, extent, [&] { return make_atom({Atom::axis, number, extent, 0}); });
}

Expr Expr::datum(int instruction, Expr extent) { return make_atom({Atom::datum, instruction, extent, 0}); }

std::span<const Term> Expr::terms() const { return polynomial_ ? polynomial_->terms : std::span<const Term>(); }
uint64_t Expr::axes() const { return Polynomial::summary_of(*this).axes; }
bool Expr::uses_data() const { return Polynomial::summary_of(*this).uses_data; }
bool Expr::uses_symbols() const { return Polynomial::summary_of(*this).uses_symbols; }
int Expr::cost() const { return Polynomial::summary_of(*this).cost; }
uint64_t Expr::hash() const { return mix_hash(Polynomial::summary_of(*this).hash, constant_); }

std::vector<Term> all_terms(Expr value) {
  std::vector<Term> terms;
  terms.reserve(value.terms().size() + 1);
  terms.assign(value.terms().begin(), value.terms().end());
  if (value.constant() != 0) terms.push_back({value.constant(), {}});
  return terms;
}

Expr plain_sum(Expr left, Expr right) {
  const int64_t constant = checked_sum(left.constant(), right.constant());
  if (left.is_constant() || right.is_constant())
    return Polynomial::with_constant(left.is_constant() ? right : left, constant);
  return remembered(left, right, [&] {
    std::vector<Term> terms(left.terms().begin(), left.terms().end());
    terms.insert(terms.end(), right.terms().begin(), right.terms().end());
    return Polynomial::make(std::move(terms), constant);
  });
}

Expr operator+(Expr left, Expr right) {
  if (left == 0 || right == 0) return left == 0 ? right : left;
  const Expr sum = plain_sum(left, right);
  return left.is_constant() || right.is_constant() ? sum : remembered(sum, 0, [&] { return rejoin_digits(sum); });
}

Expr operator-(Expr value) { return value * -1; }
Expr operator-(Expr left, Expr right) { return left + -right; }

Expr operator*(Expr left, Expr right) {
  if (left.is_constant() && right.is_constant()) return checked_product(left.constant(), right.constant());
  if (left == 0 || right == 0) return 0;
  if (left == 1 || right == 1) return left == 1 ? right : left;
  return remembered(left, right, [&] {
    std::vector<Term> terms;
    for (const Term& first : all_terms(left)) {
      for (Term& second : all_terms(right)) {
        second.factors.insert(second.factors.end(), first.factors.begin(), first.factors.end());
        terms.push_back({checked_product(first.coefficient, second.coefficient), std::move(second.factors)});
      }
    }
    return Polynomial::make(std::move(terms));
  });
}

std::vector<Part> parts_of(Expr value) {
  std::vector<Part> parts;
  for (const Term& term : all_terms(value)) {
    Term size{term.coefficient, {}}, index{1, {}};
    for (const Atom* factor : term.factors)
      (interned(factor).summary.is_size() ? size : index).factors.push_back(factor);
    const Part part{Polynomial::make({size}), Polynomial::make({index})};
    const auto like = std::ranges::find(parts, part.index, &Part::index);
    if (like == parts.end()) {
      parts.push_back(part);
    } else {
      like->coefficient = plain_sum(like->coefficient, part.coefficient);
    }
  }
  return parts;
}

Expr replace(Expr value, const Replacement& replacement) {
  if (value.is_constant()) return value;
  // Long sums are gathered at once, since adding one term at a time would be quadratic.
  constexpr size_t longest_short_sum = 6;
  const bool is_short = value.terms().size() <= longest_short_sum;
  Expr sum = value.constant();
  std::vector<Term> terms;
  for (const Term& term : value.terms()) {
    Expr replaced = term.coefficient;
    for (const Atom* factor : term.factors) replaced = replaced * replace(*factor, replacement);
    if (is_short) {
      sum = plain_sum(sum, replaced);
    } else {
      std::ranges::move(all_terms(replaced), std::back_inserter(terms));
    }
  }
  if (!is_short) sum = Polynomial::make(std::move(terms), value.constant());
  return remembered(sum, 0, [&] { return rejoin_digits(sum); });
}

Expr substitute(Expr value, std::span<const Expr> positions) {
  if (value.axes() == 0) return value;
  return replace(value, [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != Atom::axis) return {};
    invariant(atom.number < std::ssize(positions), "an index uses an axis that its loop nest lacks");
    return positions[atom.number];
  });
}

int64_t evaluate(Expr value, const Bindings& bindings) {
  // Unsigned, because the offset of an access whose guard fails may wrap.
  uint64_t sum = value.constant();
  for (const Term& term : value.terms()) {
    uint64_t product = term.coefficient;
    for (const Atom* factor : term.factors) product *= evaluate(*factor, bindings);
    sum += product;
  }
  return static_cast<int64_t>(sum);
}

Integers evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  Integers extents(shape.size());
  for (size_t n = 0; n < shape.size(); ++n) extents[n] = evaluate(shape[n], {.symbols = symbols});
  return extents;
}

std::optional<Expr> stride_along(Expr value, int axis) {
  Expr stride = 0;
  if (!value.uses_axis(axis)) return stride;
  for (const Part& part : parts_of(value)) {
    if (!part.index.uses_axis(axis)) continue;
    const std::vector<const Atom*>& factors = part.index.terms()[0].factors;
    if (factors.size() != 1 || factors[0]->kind != Atom::axis) return {};
    stride = stride + part.coefficient;
  }
  return stride;
}

std::string to_string(Expr value) {
  std::string text;
  for (const Term& term : all_terms(value)) {
    std::string product = term.coefficient == 1 && !term.factors.empty() ? "" : std::to_string(term.coefficient);
    for (const Atom* factor : term.factors) product += (product.empty() ? "" : "*") + to_string(*factor);
    text += (text.empty() || term.coefficient < 0 ? "" : "+") + product;
  }
  return text.empty() ? "0" : text;
}

Index axes_of(const Shape& shape, int first) {
  Index index;
  for (const Expr extent : shape) index.push_back(Expr::axis(first++, extent));
  return index;
}

Expr product(std::span<const Expr> extents) {
  if (std::ranges::count(extents, Expr(0)) > 0) return 0;
  Expr result = 1;
  for (const Expr extent : extents) result = result * extent;
  return result;
}

Expr flatten(std::span<const Expr> index, std::span<const Expr> shape) {
  Expr position = 0, stride = 1;
  for (size_t n = shape.size(); n-- > 0; stride = stride * shape[n]) position = plain_sum(position, index[n] * stride);
  return rejoin_digits(position);
}

Index unflatten(Expr position, std::span<const Expr> shape) {
  Index index(shape.size());
  if (product(shape) == 0) return index;
  for (size_t n = shape.size(); n-- > 0;) {
    index[n] = n == 0 && shape[n] != 1 ? position : position % shape[n];
    position = position / shape[n];
  }
  return index;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace marquet::core
