#include "image.hpp"

#include <stb_image.h>
#include <stb_image_resize.h>

#include <algorithm>
#include <climits>
#include <cmath>

namespace marquet::cli {
namespace {

struct Picture {
  int width = 0, height = 0, channels = 0;
  std::vector<unsigned char> pixels = {};  // Row by row, with the channels innermost.
};

Picture decode(std::string_view contents, int channels) {
  if (contents.size() > INT_MAX) fail("the picture has {} bytes, but the limit is 2 GiB", contents.size());
  Picture picture{.channels = channels};
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(contents.data()), static_cast<int>(contents.size()),
                            &picture.width, &picture.height, nullptr, channels),
      stbi_image_free);
  if (!pixels) fail("the picture is damaged: {}", stbi_failure_reason());
  picture.pixels.assign(pixels.get(), pixels.get() + int64_t{picture.width} * picture.height * channels);
  return picture;
}

// A camera stores pixels as its sensor lay, and notes in Exif which way is up. 1 stands for upright.
int orientation_of(std::string_view jpeg) {
  // Reading past the end gives 0, which ends the search.
  const auto number = [](std::string_view bytes, size_t at, size_t width, bool is_big_endian = true) {
    size_t value = 0;
    for (size_t n = 0; n < width && at + width <= bytes.size(); ++n) {
      value = value << 8 | static_cast<unsigned char>(bytes[at + (is_big_endian ? n : width - 1 - n)]);
    }
    return value;
  };
  constexpr size_t exif_marker = 0xffe1, exif_name = 0x45786966, orientation_tag = 0x112, entry_bytes = 12;
  for (size_t at = 2; number(jpeg, at, 1) == 0xff; at += 2 + number(jpeg, at + 2, 2)) {
    if (number(jpeg, at, 2) != exif_marker || number(jpeg, at + 4, 4) != exif_name) continue;
    const std::string_view tiff = jpeg.substr(std::min(at + 10, jpeg.size()));
    const auto field = [&](size_t offset, size_t width) { return number(tiff, offset, width, tiff.starts_with("MM")); };
    const size_t directory = field(4, 4);
    for (size_t n = 0, entry = directory + 2; n < field(directory, 2); ++n, entry += entry_bytes) {
      if (field(entry, 2) == orientation_tag) return static_cast<int>(field(entry + 8, 2));
    }
  }
  return 1;
}

Picture upright(Picture source, int orientation) {
  if (orientation < 2 || orientation > 8) return source;
  const bool swaps_axes = orientation > 4;
  const bool flips_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flips_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture picture = source;
  if (swaps_axes) std::swap(picture.width, picture.height);
  for (int64_t pixel = 0; pixel < int64_t{picture.width} * picture.height; ++pixel) {
    int64_t row = pixel / picture.width, column = pixel % picture.width;
    if (swaps_axes) std::swap(row, column);
    if (flips_rows) row = source.height - 1 - row;
    if (flips_columns) column = source.width - 1 - column;
    std::copy_n(&source.pixels[(row * source.width + column) * source.channels], source.channels,
                &picture.pixels[pixel * source.channels]);
  }
  return picture;
}

// The middle `kept_width` by `kept_height` pixels of the source, scaled to `width` by `height`.
Picture resized(const Picture& source, int kept_width, int kept_height, int width, int height) {
  const int channels = source.channels;
  const int64_t corner = int64_t{(source.height - kept_height) / 2} * source.width + (source.width - kept_width) / 2;
  Picture picture{width, height, channels, std::vector<unsigned char>(int64_t{width} * height * channels)};
  if (stbir_resize_uint8_generic(&source.pixels[corner * channels], kept_width, kept_height, source.width * channels,
                                 picture.pixels.data(), width, height, 0, channels, STBIR_ALPHA_CHANNEL_NONE, 0,
                                 STBIR_EDGE_CLAMP, STBIR_FILTER_CATMULLROM, STBIR_COLORSPACE_LINEAR, nullptr) == 0) {
    fail("the picture could not be resized to {} by {}", width, height);
  }
  return picture;
}

// An extent of -1 is the picture's own, after any scaling.
Picture fitted(const Picture& source, int64_t wanted_width, int64_t wanted_height, int shorter_side) {
  const double scale = shorter_side > 0 ? 1.0 * shorter_side / std::min(source.width, source.height) : 1;
  const int64_t width = wanted_width >= 0 ? wanted_width : std::lround(source.width * scale);
  const int64_t height = wanted_height >= 0 ? wanted_height : std::lround(source.height * scale);
  constexpr int64_t longest_side = 1 << 14;
  if (std::min(width, height) < 1 || std::max(width, height) > longest_side) {
    fail("the picture would be {} by {}, but each side must be 1 to {}", width, height, longest_side);
  }
  const auto kept = [&](int64_t wanted, int extent) {
    if (shorter_side == 0) return extent;
    if (wanted > std::lround(extent * scale)) fail("--resize {} is less than the model's {}", shorter_side, wanted);
    return std::clamp(static_cast<int>(std::lround(static_cast<double>(wanted) / scale)), 1, extent);
  };
  return resized(source, kept(width, source.width), kept(height, source.height), static_cast<int>(width),
                 static_cast<int>(height));
}

double for_channel(const std::vector<double>& values, int channel, int channels) {
  if (values.size() != 1 && values.size() != channels) {
    fail("--mean and --std take one value, or one for each of {} channels, but got {}", channels, values.size());
  }
  return values[channel % values.size()];
}

}  // namespace

bool is_image(std::string_view contents) {
  return contents.starts_with("\x89PNG") || contents.starts_with("\xff\xd8\xff");
}

Memory parse_image(std::string_view contents, const Port& port, const ImageOptions& options) {
  Layout layout = port.layout;
  std::vector<int64_t>& shape = layout.shape;
  const auto counts_channels = [](int64_t extent) { return extent == 1 || extent == 3; };
  const size_t rank = shape.size();
  if ((rank != 3 && rank != 4) || (!counts_channels(shape[rank - 3]) && !counts_channels(shape.back()))) {
    fail("a picture needs an input of [N, C, H, W] or [N, H, W, C] with 1 or 3 channels, but \"{}\" is {}", port.name,
         to_string(layout));
  }
  const bool channels_first = counts_channels(shape[rank - 3]);
  const int channels = static_cast<int>(channels_first ? shape[rank - 3] : shape.back());
  const size_t rows = rank - (channels_first ? 2 : 3);
  const Picture photograph = upright(decode(contents, channels), orientation_of(contents));
  const Picture picture = fitted(photograph, shape[rows + 1], shape[rows], options.resize);
  if (rank == 4) shape.front() = 1;
  shape[rows] = picture.height;
  shape[rows + 1] = picture.width;

  const int64_t area = int64_t{picture.width} * picture.height;
  std::vector<double> values(area * channels);
  for (int channel = 0; channel < channels; ++channel) {
    const double mean = for_channel(options.mean, channel, channels);
    const double deviation = for_channel(options.deviation, channel, channels);
    const int place = options.bgr ? channels - 1 - channel : channel;
    for (int64_t pixel = 0; pixel < area; ++pixel) {
      const double level = picture.pixels[pixel * channels + channel];
      values[channels_first ? place * area + pixel : pixel * channels + place] =
          layout.type == u8 ? level : (level / 255 - mean) / deviation;
    }
  }
  return memory_of(layout, values);
}

}  // namespace marquet::cli
