// What a model's image processor makes of a picture of a given size: the sizes that it is resized to, the crops of
// those that the encoder sees, and the text around their tokens. Each kind of resizing rounds as Transformers does.
#pragma once

#include <cmath>
#include <vector>

#include "runtime/model/linear.h"
#include "runtime/vision/encoder_config.h"
#include "runtime/vision/vision.h"

namespace ix {

class ImageLayout {
 public:
  // Version 0 is the picture itself, and resizes[i] makes version i + 1.
  struct Resize {
    int source;
    ImageSize size;
  };

  struct Crop {
    int version, left, top;
    ImageSize size;
  };

  std::vector<Resize> resizes;
  std::vector<Crop> crops;  // any tiles, by rows, and then the whole picture

  ImageLayout(const EncoderConfig& config, ImageSize size) : config_(config), unit_(config.token_size()) {
    switch (config.kind.resizing) {
      case Resizing::Square:
        add_whole(0, {config.tile_size, config.tile_size});
        break;
      case Resizing::TilesAndOverview:
        add_tiles_and_overview(size);
        break;
      case Resizing::TilesAndThumbnail:
        if (needs_tiles(size)) add_tiles(0, nearest_grid(size));
        add_whole(0, within_area_range(size, unit_));
        break;
      case Resizing::AreaRange:
        add_whole(0, within_area_range(size, 0));
        break;
      case Resizing::FillArea:
        add_whole(0, filling_area(size));
        break;
      case Resizing::LongestEdge:
        add_whole(0, within_longest_edge(size));
        break;
    }
  }

  // The most tokens that a picture gets, in its largest crop and in all.
  static int max_crop_tokens(const EncoderConfig& config) {
    const bool has_free_size = config.kind.max_tokens > 0;
    const int edge = ceil_div(config.longest_edge, config.token_size());
    if (config.kind.resizing == Resizing::LongestEdge) return std::min(edge * edge, config.max_tokens);
    return std::max(has_free_size ? config.max_tokens : 0, config.tokens_in({config.tile_size, config.tile_size}));
  }
  static int max_crops(const EncoderConfig& config) {
    if (config.kind.resizing == Resizing::TilesAndThumbnail) return config.max_tiles + 1;
    if (config.kind.resizing != Resizing::TilesAndOverview) return 1;
    const int side = ceil_div(config.longest_edge, config.tile_size);
    return side * side + 1;
  }

  [[nodiscard]] ImageText text() const {
    const EncoderKind& kind = config_.kind;
    ImageText out{std::string(kind.before), {}};
    const auto add_run = [&](ImageSize size) {
      out.text += kind.placeholder;
      out.runs.push_back({config_.tokens_in(size), size.width / unit_});
    };
    for (int tile = 0; tile + 1 < std::ssize(crops); ++tile) {
      out.text += fmt::format(fmt::runtime(kind.before_tile), tile / tile_columns_ + 1, tile % tile_columns_ + 1);
      add_run(crops[tile].size);
      if ((tile + 1) % tile_columns_ == 0) out.text += kind.after_row;
    }
    out.text += crops.size() > 1 ? kind.before_overview : kind.before_lone_crop;
    const ImageSize whole = crops.back().size;
    const int rows = kind.before_tile.empty() && !kind.after_row.empty() ? whole.height / unit_ : 1;
    for (int row = 0; row < rows; ++row) {
      if (row > 0) out.text += kind.after_row;
      add_run({whole.width, whole.height / rows});
    }
    out.text += kind.after;
    return out;
  }

 private:
  static ImageSize transposed(ImageSize size) { return {size.height, size.width}; }

  int add_resize(int source, ImageSize size) {
    resizes.push_back({source, size});
    return static_cast<int>(resizes.size());
  }

  void add_whole(int source, ImageSize size) { crops.push_back({add_resize(source, size), 0, 0, size}); }

  // `grid` counts tiles. Returns the version that they are cut from.
  int add_tiles(int source, ImageSize grid) {
    const int side = config_.tile_size;
    const int version = add_resize(source, {grid.width * side, grid.height * side});
    tile_columns_ = grid.width;
    for (int tile = 0; tile < grid.area(); ++tile)
      crops.push_back({version, tile % grid.width * side, tile / grid.width * side, {side, side}});
    return version;
  }

  void add_tiles_and_overview(ImageSize size) {
    const int side = config_.tile_size;
    // The size with this longer side. The other is computed as the processor does, through the aspect ratio.
    const auto with_longer_side = [](ImageSize from, int longer) -> ImageSize {
      const double aspect = double(from.width) / from.height;
      if (from.width >= from.height) return {longer, static_cast<int>(longer / aspect)};
      return {static_cast<int>(longer * aspect), longer};
    };
    ImageSize scaled = with_longer_side(size, config_.longest_edge);
    int& shorter = size.width >= size.height ? scaled.height : scaled.width;
    shorter = std::max(1, shorter + shorter % 2);
    int source = add_resize(0, scaled);
    const ImageSize tiled = with_longer_side(scaled, round_up(std::max(scaled.width, scaled.height), side));
    const ImageSize grid = {std::max(1, ceil_div(tiled.width, side)), std::max(1, ceil_div(tiled.height, side))};
    if (grid.area() > 1 && config_.max_tiles > 1) source = add_tiles(source, grid);
    add_whole(source, {side, side});
  }

  // Halves round to even, as in Python.
  [[nodiscard]] ImageSize rounded(ImageSize size, int least) const {
    const auto nearest = [&](int side) { return std::max(least, unit_ * int(std::nearbyint(double(side) / unit_))); };
    return {nearest(size.width), nearest(size.height)};
  }

  [[nodiscard]] double area_of(int tokens) const { return double(tokens) * unit_ * unit_; }

  [[nodiscard]] bool needs_tiles(ImageSize size) const {
    const auto area = static_cast<double>(rounded(size, config_.patch_size).area());
    return config_.max_tiles > 1 && area > area_of(config_.max_tokens) * config_.tiling_tolerance;
  }

  // Of grids with one shape, a larger one wins if the picture has half of its pixels.
  [[nodiscard]] ImageSize nearest_grid(ImageSize size) const {
    ImageSize best;
    double least = INFINITY;
    for (int tiles = config_.min_tiles; tiles <= config_.max_tiles; ++tiles)
      for (int columns = 1; columns <= tiles; ++columns) {
        if (tiles % columns != 0) continue;
        const ImageSize grid = {columns, tiles / columns};
        const double difference = std::abs(double(size.width) / size.height - double(grid.width) / grid.height);
        const bool is_filled = 2 * size.area() > int64_t{tiles} * config_.tile_size * config_.tile_size;
        if (difference < least || (difference == least && is_filled)) best = grid;
        least = std::min(least, difference);
      }
    return best;
  }

  // Qwen's smart_resize. `least` is the shortest side that the first rounding gives.
  [[nodiscard]] ImageSize within_area_range(ImageSize size, int least) const {
    const ImageSize nearest = rounded(size, least);
    const auto area = static_cast<double>(size.area());
    if (double(nearest.area()) > area_of(config_.max_tokens)) {
      const double shrink = std::sqrt(area / area_of(config_.max_tokens));
      return in_pixels(std::floor(size.width / shrink / unit_), std::floor(size.height / shrink / unit_));
    }
    if (double(nearest.area()) >= area_of(config_.min_tokens)) return nearest;
    const double grow = std::sqrt(area_of(config_.min_tokens) / area);
    return in_pixels(std::ceil(size.width * grow / unit_), std::ceil(size.height * grow / unit_));
  }

  [[nodiscard]] ImageSize filling_area(ImageSize size) const {
    const double scale = std::sqrt(area_of(config_.max_tokens) / double(size.area()));
    return in_pixels(std::floor(scale * size.width / unit_), std::floor(scale * size.height / unit_));
  }

  [[nodiscard]] ImageSize within_longest_edge(ImageSize size) const {
    const int edge = std::min(config_.longest_edge, unit_ * static_cast<int>(std::sqrt(config_.max_tokens)));
    const double shrink = std::max({1.0, double(size.width) / edge, double(size.height) / edge});
    return in_pixels(std::ceil(std::floor(size.width / shrink) / unit_),
                     std::ceil(std::floor(size.height / shrink) / unit_));
  }

  // From a size in tokens. A very thin picture is one token thick, and then as long as max_tokens allows.
  [[nodiscard]] ImageSize in_pixels(double columns, double rows) const {
    if (rows > columns) return transposed(in_pixels(rows, columns));
    const int shorter = static_cast<int>(std::clamp<double>(rows, 1, config_.max_tokens));
    const int most = config_.max_tokens / shorter;
    return {unit_ * static_cast<int>(std::clamp<double>(columns, 1, most)), unit_ * shorter};
  }

  const EncoderConfig& config_;
  const int unit_;  // a token's side, in pixels
  int tile_columns_ = 1;
};

}  // namespace ix
