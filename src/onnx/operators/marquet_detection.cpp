// The layers of SSD and Faster R-CNN that turn scores and offsets into boxes. All but prior_box run on the host.
#include <algorithm>
#include <cmath>

#include "onnx/operators/marquet.hpp"
#include "ops/boxes.hpp"

namespace marquet::core::onnx {
namespace {

using Reals = std::vector<double>;
using Inputs = std::span<const std::optional<Array>>;

Reals positive_reals(const Call& call, std::string_view attribute, std::optional<Reals> otherwise = {}) {
  Reals numbers = call.reals(attribute, std::move(otherwise));
  require(std::ranges::all_of(numbers, [](double number) { return number > 0; }),
          "attribute \"{}\" must be positive, but is {}", attribute, numbers);
  return numbers;
}

// The width and height of each prior of a cell, in pixels.
std::vector<std::pair<double, double>> prior_sizes(const Call& call) {
  const Reals least = positive_reals(call, "min_sizes");
  const Reals most = positive_reals(call, "max_sizes", Reals{});
  require(!least.empty() && (most.empty() || most.size() == least.size()),
          "there must be a min size, and a max size for each or for none, but they are {} and {}", least, most);
  const bool flips = call.integer("flip", 0) != 0;
  Reals ratios{1};
  for (const double ratio : positive_reals(call, "aspect_ratios", Reals{})) {
    if (std::ranges::any_of(ratios, [&](double known) { return std::abs(known - ratio) < 1e-6; })) continue;
    ratios.push_back(ratio);
    if (flips) ratios.push_back(1 / ratio);
  }
  std::vector<std::pair<double, double>> sizes;
  for (size_t number = 0; number < least.size(); ++number) {
    const double side = least[number];
    sizes.emplace_back(side, side);
    if (!most.empty()) sizes.emplace_back(std::sqrt(side * most[number]), std::sqrt(side * most[number]));
    for (const double ratio : std::span(ratios).subspan(1)) {
      sizes.emplace_back(side * std::sqrt(ratio), side / std::sqrt(ratio));
    }
  }
  return sizes;
}

Tensor prior_box(Call& call) {
  const auto extent = [&](size_t input, int axis) {
    require_rank(call.input(input), 4, input == 0 ? "the feature map" : "the image");
    return call.builder.sizes().fix(call.input(input).extent(axis));
  };
  const int64_t rows = extent(0, 2), columns = extent(0, 3);
  const auto height = static_cast<double>(extent(1, 2)), width = static_cast<double>(extent(1, 3));
  const Reals steps =
      positive_reals(call, "steps", Reals{height / static_cast<double>(rows), width / static_cast<double>(columns)});
  const Reals variances = positive_reals(call, "variances", Reals{0.1});
  require(steps.size() == 2 && (variances.size() == 1 || variances.size() == 4),
          "it needs 2 steps, and 1 or 4 variances, but has {} and {}", steps, variances);
  const double offset = call.real("offset", 0.5);
  const bool clips = call.integer("clip", 0) != 0;
  const auto sizes = prior_sizes(call);

  const int64_t count = element_count(Integers{rows, columns, std::ssize(sizes), 4});
  const Array priors = Array::allocate(f32, {2, count});
  float* next = priors.as<float>();
  for (int64_t cell = 0; cell < rows * columns; ++cell) {
    const int64_t row = cell / columns, column = cell % columns;
    const double y = (static_cast<double>(row) + offset) * steps[0];
    const double x = (static_cast<double>(column) + offset) * steps[1];
    for (const auto& [wide, high] : sizes) {
      for (const double corner :
           {(x - wide / 2) / width, (y - high / 2) / height, (x + wide / 2) / width, (y + high / 2) / height}) {
        *next++ = static_cast<float>(clips ? std::clamp(corner, 0.0, 1.0) : corner);
      }
    }
  }
  for (int64_t entry = 0; entry < count; ++entry) *next++ = static_cast<float>(variances[entry % variances.size()]);
  return call.builder.constant(priors);
}

// An input of any float type, as f32.
struct Floats {
  Integers shape;
  std::vector<float> elements;

  Floats(Inputs inputs, size_t number) {
    require(number < inputs.size() && inputs[number] && is_float(storage_type(inputs[number]->type)) &&
                !inputs[number]->shape.empty(),
            "input {} must be a tensor of floats", number);
    shape = inputs[number]->shape;
    const Reals reals = inputs[number]->reals();
    elements.assign(reals.begin(), reals.end());
  }
  int64_t size() const { return std::ssize(elements); }
  const float* at(int64_t position) const { return elements.data() + position; }
  std::vector<float> strided(int64_t first, int64_t count, int64_t stride) const {
    std::vector<float> taken(count);
    for (int64_t n = 0; n < count; ++n) taken[n] = elements[first + n * stride];
    return taken;
  }
};

// Zeros, in the type of the first input.
struct Table {
  Array array;

  Table(Inputs inputs, Integers shape) : array(Array::allocate(inputs[0]->type, std::move(shape))) {
    std::fill_n(array.data.get(), array.bytes(), std::byte{});
  }
  void write(int64_t position, std::initializer_list<float> numbers) const {
    for (const float number : numbers) write_real(array.type, array.data.get(), position++, number);
  }
};

struct Detection {
  Box box;
  float label, score;
};

void add_survivors(std::vector<Detection>& found, const std::vector<Box>& boxes, const std::vector<float>& scores,
                   int64_t label, const Suppression& rules) {
  for (const int64_t kept : suppress(boxes, scores, rules)) {
    found.push_back({boxes[kept], static_cast<float>(label), scores[kept]});
  }
}

void keep_best(std::vector<Detection>& found, int64_t count) {
  std::ranges::stable_sort(found, std::greater(), &Detection::score);
  found.resize(std::min(std::ssize(found), count));
}

// Moves the centre by shares of the size, and multiplies the size by exponentials.
Box shifted(const Box& box, float y, float x, float height, float width) {
  return Box::around(box.y() + y * box.height(), box.x() + x * box.width(), std::exp(height) * box.height(),
                     std::exp(width) * box.width());
}

Box clipped(const Box& box, float least, float bottom, float right) {
  const auto between = [&](float value, float most) { return std::max(std::min(value, most), least); };
  return {between(box.top, bottom), between(box.left, right), between(box.bottom, bottom), between(box.right, right)};
}

enum BoxCode : uint8_t { corner, center_size, corner_size };

// Each argument is four numbers, with x before y.
Box decoded(BoxCode code, const float* offsets, const float* corners, const float* variances) {
  const Box prior{corners[1], corners[0], corners[3], corners[2]};
  const auto offset = [&](int n) { return offsets[n] * (variances != nullptr ? variances[n] : 1); };
  if (code == center_size) return shifted(prior, offset(1), offset(0), offset(3), offset(2));
  const float height = code == corner ? 1 : prior.height(), width = code == corner ? 1 : prior.width();
  return {prior.top + offset(1) * height, prior.left + offset(0) * width, prior.bottom + offset(3) * height,
          prior.right + offset(2) * width};
}

std::vector<Array> detection_output(const Call& call, Inputs inputs) {
  const Floats offsets(inputs, 0), scores(inputs, 1), priors(inputs, 2);
  const int64_t classes = positive_from(call, "num_classes"), most = positive_from(call, "keep_top_k");
  const int64_t background = call.integer("background_label_id", 0);
  const int64_t sets = call.integer("share_location", 1) != 0 ? 1 : classes;
  const bool has_variances = call.integer("variance_encoded_in_target", 0) == 0, clips = call.integer("clip", 0) != 0;
  const auto code = static_cast<BoxCode>(call.choice("code_type", {"corner", "center_size", "corner_size"}, "corner"));
  const Suppression rules{call.real("confidence_threshold", -HUGE_VAL), call.real("nms_threshold", 0.3),
                          positive_from(call, "top_k", INT64_MAX)};
  const int64_t batch = scores.shape[0], count = priors.shape.back() / 4;
  require(priors.size() == 8 * count && scores.size() == element_count(Integers{batch, count, classes}) &&
              offsets.size() == batch * count * sets * 4,
          "with {} classes it needs offsets [batch, priors * {}], scores [batch, priors * {}] and priors "
          "[2, priors * 4], but has {}, {} and {}",
          classes, sets * 4, classes, offsets.shape, scores.shape, priors.shape);

  const Table rows(inputs, {element_count(Integers{batch, most}), 7});
  int64_t used = 0;
  std::vector<Box> boxes(count);
  for (int64_t image = 0; image < batch; ++image) {
    std::vector<Detection> found;
    for (int64_t label = 0; label < classes && count > 0; ++label) {
      for (int64_t n = 0; n < count && label < sets; ++n) {
        boxes[n] = decoded(code, offsets.at(((image * count + n) * sets + label) * 4), priors.at(n * 4),
                           has_variances ? priors.at((count + n) * 4) : nullptr);
        if (clips) boxes[n] = clipped(boxes[n], 0, 1, 1);
      }
      if (label == background) continue;
      add_survivors(found, boxes, scores.strided(image * count * classes + label, count, classes), label, rules);
    }
    keep_best(found, most);
    std::ranges::stable_sort(found, {}, &Detection::label);
    for (const auto& [box, label, score] : found) {
      rows.write(7 * used++, {static_cast<float>(image), label, score, box.left, box.top, box.right, box.bottom});
    }
  }
  while (used < batch * most) rows.write(7 * used++, {-1});
  return {rows.array};
}

// Suppresses by each box's best score, whatever its class. `first` is where the first box's class scores start.
std::vector<Detection> suppress_across_classes(const std::vector<Box>& boxes, const float* first, int64_t stride,
                                               int64_t classes, const Suppression& rules) {
  const auto best_of = [&](int64_t box) {
    return std::max_element(first + box * stride, first + box * stride + classes);
  };
  std::vector<float> best(boxes.size());
  for (int64_t box = 0; box < std::ssize(boxes); ++box) best[box] = *best_of(box);
  std::vector<Detection> found;
  for (const int64_t box : suppress(boxes, best, rules)) {
    found.push_back({boxes[box], static_cast<float>(best_of(box) - first - box * stride), best[box]});
  }
  return found;
}

std::vector<Array> detection_post_process(const Call& call, Inputs inputs) {
  const Floats offsets(inputs, 0), scores(inputs, 1), anchors(inputs, 2);
  const int64_t classes = positive_from(call, "num_classes"), most = positive_from(call, "max_detections");
  const Reals scales = positive_reals(call, "scales", Reals{10, 10, 5, 5});
  const bool by_class = call.integer("use_regular_nms", 0) != 0;
  const int64_t most_of_class = positive_from(call, "detections_per_class", most);
  const Suppression rules{call.real("score_threshold", -HUGE_VAL), call.real("iou_threshold"), INT64_MAX,
                          by_class ? most_of_class : most};
  const int64_t batch = scores.shape[0], count = anchors.shape[0];
  require(scales.size() == 4, "it needs scales for y, x, height and width, but has {}", scales);
  require(
      offsets.shape == Integers{batch, count, 4} && anchors.shape == Integers{count, 4} &&
          scores.shape.back() - 1 == classes && scores.shape == Integers{batch, count, classes + 1},
      "it needs offsets [batch, boxes, 4], scores [batch, boxes, 1 + {}] and anchors [boxes, 4], but has {}, {} and {}",
      classes, offsets.shape, scores.shape, anchors.shape);

  const Table corners(inputs, {batch, most, 4}), labels(inputs, {batch, most}), best(inputs, {batch, most});
  const Table counts(inputs, {batch});
  for (int64_t image = 0; image < batch && count > 0; ++image) {
    std::vector<Box> boxes;
    for (int64_t box = 0; box < count; ++box) {
      const float* anchor = anchors.at(box * 4);
      const auto offset = [&](int n) {
        return *offsets.at((image * count + box) * 4 + n) / static_cast<float>(scales[n]);
      };
      boxes.push_back(
          shifted(Box::around(anchor[0], anchor[1], anchor[2], anchor[3]), offset(0), offset(1), offset(2), offset(3)));
    }
    const int64_t first = image * count * (classes + 1) + 1;
    std::vector<Detection> found;
    if (!by_class) found = suppress_across_classes(boxes, scores.at(first), classes + 1, classes, rules);
    for (int64_t label = 0; by_class && label < classes; ++label) {
      add_survivors(found, boxes, scores.strided(first + label, count, classes + 1), label, rules);
    }
    keep_best(found, most);
    int64_t place = image * most;
    for (const auto& [box, label, score] : found) {
      corners.write(place * 4, {box.top, box.left, box.bottom, box.right});
      labels.write(place, {label});
      best.write(place++, {score});
    }
    counts.write(image, {static_cast<float>(found.size())});
  }
  return {corners.array, labels.array, best.array, counts.array};
}

// Faster R-CNN's boxes include their last pixel. Here they end one further, so that sizes are plain differences.
std::vector<Box> proposal_anchors(const Call& call) {
  const auto base = static_cast<float>(positive_from(call, "base_size", 16));
  std::vector<Box> anchors;
  for (const double ratio : positive_reals(call, "ratios")) {
    const double width = std::round(base / std::sqrt(ratio)), height = std::round(width * ratio);
    for (const double scale : positive_reals(call, "scales")) {
      anchors.push_back(
          Box::around(base / 2, base / 2, static_cast<float>(height * scale), static_cast<float>(width * scale)));
    }
  }
  return anchors;
}

std::vector<Array> proposal(const Call& call, Inputs inputs) {
  const Floats scores(inputs, 0), deltas(inputs, 1), images(inputs, 2);
  const std::vector<Box> anchors = proposal_anchors(call);
  const int64_t kinds = std::ssize(anchors), most = positive_from(call, "post_nms_topn");
  const int64_t stride = positive_from(call, "feature_stride", 16);
  const double least_side = call.real("min_size", 16);
  const Suppression rules{-HUGE_VAL, call.real("iou_threshold", 0.7), positive_from(call, "pre_nms_topn", 6000), most};
  const Integers& shape = scores.shape;
  require(
      shape.size() == 4 && shape[1] == 2 * kinds && deltas.shape == Integers{shape[0], 4 * kinds, shape[2], shape[3]},
      "{} anchors need scores [batch, {}, y, x] and deltas [batch, {}, y, x], but they are {} and {}", kinds, 2 * kinds,
      4 * kinds, shape, deltas.shape);
  require(images.shape.back() == 3 && (images.size() == 3 || images.size() == 3 * shape[0]),
          "the third input must hold a height, width and scale, for all images or for each, but is {}", images.shape);

  const int64_t cells = shape[2] * shape[3];
  const Table rows(inputs, {element_count(Integers{shape[0], most}), 5});
  for (int64_t image = 0; image < shape[0]; ++image) {
    const float* facts = images.at(image * 3 % images.size());
    std::vector<Box> boxes;
    std::vector<float> merits;
    for (int64_t n = 0; n < cells * kinds; ++n) {
      const int64_t cell = n / kinds, kind = n % kinds, row = cell / shape[3], column = cell % shape[3];
      const Box& anchor = anchors[kind];
      const auto delta = [&](int part) { return *deltas.at(((image * kinds + kind) * 4 + part) * cells + cell); };
      const Box placed = Box::around(anchor.y() + static_cast<float>(row * stride),
                                     anchor.x() + static_cast<float>(column * stride), anchor.height(), anchor.width());
      Box box = clipped(shifted(placed, delta(1), delta(0), delta(3), delta(2)), 0, facts[0] - 1, facts[1] - 1);
      box.bottom += 1;
      box.right += 1;
      boxes.push_back(box);
      const bool is_small = std::min(box.height(), box.width()) < least_side * facts[2];
      merits.push_back(is_small ? 0 : *scores.at(((image * 2 + 1) * kinds + kind) * cells + cell));
    }
    const Integers kept = suppress(boxes, merits, rules);
    for (int64_t n = 0; n < most; ++n) {
      const Box box = n < std::ssize(kept) ? boxes[kept[n]] : Box{0, 0, 1, 1};
      rows.write((image * most + n) * 5, {static_cast<float>(image), box.left, box.top, box.right - 1, box.bottom - 1});
    }
  }
  return {rows.array};
}

// These read every attribute that they know, so one that is left over is a mistake.
Operator on_host(std::vector<Array> (*compute)(const Call&, Inputs)) {
  return {.on_host = [compute](const Node& node, Inputs inputs) {
    GraphBuilder unused;
    Lookups read{.inputs = 3};
    std::vector<Array> results = compute({node, unused, {}, {}, &read}, inputs);
    require_all_read(node, read);
    return results;
  }};
}

}  // namespace

void add_marquet_detection(OperatorTable& table) {
  add(table, "marquet.PriorBox", prior_box);
  table["marquet.DetectionOutput"] = on_host(detection_output);
  table["marquet.DetectionPostProcess"] = on_host(detection_post_process);
  table["marquet.Proposal"] = on_host(proposal);
}

}  // namespace marquet::core::onnx
