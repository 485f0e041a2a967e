// The hyperparameters of an image encoder and of its image processor, read from its GGUF metadata and checked.
#pragma once

#include <array>

#include "runtime/model/architecture.h"
#include "runtime/model/load_options.h"
#include "runtime/vision/encoder_header.h"
#include "runtime/vision/encoder_kinds.h"

namespace ix {

struct EncoderConfig {
  // Attention grows with the square of the tokens, and beyond this an image takes a CPU many minutes.
  static constexpr int kDefaultMaxTokens = 4096;

  EncoderKind kind;
  int hidden_size = 0, layers = 0, heads = 0, head_dim = 0;
  float norm_epsilon = 0;
  Gating gating = Gating::GeluTanh;
  RopePairs rope_pairs = RopePairs::Halves;

  int patch_size = 0;  // in pixels
  int merge = 0;       // patches along a token's side
  int tile_size = 0, longest_edge = 0;
  int min_tiles = 0, max_tiles = 0;
  float tiling_tolerance = 0;  // a picture is cut into tiles if it has this many times max_tokens
  int min_tokens = 0, max_tokens = 0;
  std::array<float, 3> mean = {}, deviation = {};  // of each channel, with pixels from 0 to 1

  EncoderConfig(const ModelHeader& header, const ImageOptions& user)
      : kind(find_encoder_kind(header.find<std::string_view>("vision.projector_type").value_or("mlp"))) {
    const ArchitectureKeys keys(header.metadata);
    read_layers(keys);
    read_sizes(keys);
    read_token_limits(keys, user);
    read_pixel_statistics(header);
  }

  [[nodiscard]] int token_size() const { return patch_size * merge; }  // in pixels
  [[nodiscard]] int tokens_in(ImageSize crop) const { return crop.width / token_size() * (crop.height / token_size()); }

 private:
  static constexpr int kMaxHiddenSize = 1 << 15, kMaxPatchSize = 64, kMaxMerge = 8, kMaxEdge = 4096, kMaxTiles = 64;
  static constexpr int kMaxTokens = 16384, kMaxCropPixels = 1 << 26;

  void read_layers(const ArchitectureKeys& keys) {
    hidden_size = keys.size("vision.embedding_length", kMaxHiddenSize);
    layers = keys.count("vision.block_count", kMaxLayers);
    norm_epsilon = keys.positive("vision.attention.layer_norm_epsilon", 1e-6f);
    gating = keys.find<bool>("use_silu") == true ? Gating::Silu : kind.gelu;
    if (kind.rope == Rope2d::Staggered && keys.find<bool>(kUnpermutedKey) != true) rope_pairs = RopePairs::Adjacent;
    kind.rope_base = keys.positive("vision.rope.freq_base", kind.rope_base);
    if (layers == 0) return;
    heads = keys.size("vision.attention.head_count", hidden_size);
    head_dim = keys.size("vision.attention.head_dim", kMaxEncoderHeadDim, hidden_size / heads);
    if (head_dim % kEncoderHeadUnit != 0) keys.out_of_range("vision.attention.head_dim", head_dim);
  }

  void read_sizes(const ArchitectureKeys& keys) {
    patch_size = keys.size("vision.patch_size", kMaxPatchSize);
    merge = keys.size("vision.projector.scale_factor", kMaxMerge, kind.merge);
    if (kind.patch_is_token) patch_size *= std::exchange(merge, 1);
    const std::string_view filter = keys.find<std::string_view>("vision.image_resize_algo").value_or("");
    if (filter == "lanczos") kind.filter = Filter::Lanczos;
    if (filter == "bilinear") kind.filter = Filter::Bilinear;
    if (filter == "bicubic") kind.filter = Filter::Bicubic;

    // The defaults are those of the published models, whose earlier files lack these keys.
    if (kind.resizing == Resizing::Square || kind.resizing == Resizing::TilesAndOverview)
      tile_size = keys.size("vision.image_size", kMaxEdge);
    if (kind.resizing == Resizing::TilesAndOverview)
      longest_edge = keys.size("vision.preproc_image_size", std::min(kMaxEdge, 8 * tile_size), 4 * tile_size);
    if (kind.resizing == Resizing::LongestEdge)
      longest_edge = keys.size("vision.preproc_image_size", kMaxEdge, keys.size("vision.image_size", kMaxEdge));
    if (kind.resizing == Resizing::TilesAndThumbnail) tile_size = keys.size("vision.preproc_tile_size", kMaxEdge, 512);
    // Pixels past the last whole patch are not seen: the 2B SmolVLM has tiles of 384 and patches of 14.
    const bool is_whole_tokens = tile_size == 0 || (tile_size >= token_size() && tile_size / patch_size % merge == 0);
    if (!is_whole_tokens || tokens_in({tile_size, tile_size}) > kMaxTokens)
      keys.out_of_range("vision.image_size", tile_size);
    max_tiles = keys.size("vision.preproc_max_tiles", kMaxTiles, 10);
    min_tiles = keys.size("vision.preproc_min_tiles", max_tiles, std::min(2, max_tiles));
    tiling_tolerance = keys.positive("vision.preproc_max_pixels_tolerance", 2);
  }

  void read_token_limits(const ArchitectureKeys& keys, const ImageOptions& user) {
    const auto own = [&](const char* key, int fallback) {
      const int tokens = keys.count(key, INT32_MAX) / (token_size() * token_size());
      return std::min(tokens > 0 ? tokens : fallback, kDefaultMaxTokens);
    };
    if (user.max_tokens > 0 && user.min_tokens > user.max_tokens)
      fail<UsageError>("--image-min-tokens is above --image-max-tokens; lower it");
    min_tokens = user.min_tokens > 0 ? user.min_tokens : own("vision.image_min_pixels", kind.min_tokens);
    max_tokens = user.max_tokens > 0 ? user.max_tokens
                                     : std::max(user.min_tokens, own("vision.image_max_pixels", kind.max_tokens));
    max_tokens = std::min(max_tokens, kMaxCropPixels / (token_size() * token_size()));
    min_tokens = std::min(min_tokens, max_tokens);
    if (kind.resizing != Resizing::TilesAndThumbnail || user.max_tokens == 0) return;
    // The model's own limit is for the thumbnail, and the user's is for the tiles too.
    const int thumbnail_tokens = std::min(max_tokens, own("vision.image_max_pixels", kind.max_tokens));
    max_tiles = std::min(max_tiles, (max_tokens - thumbnail_tokens) / tokens_in({tile_size, tile_size}));
    if (max_tiles < min_tiles) max_tiles = 1;
    max_tokens = std::max(min_tokens, thumbnail_tokens);
  }

  void read_pixel_statistics(const ModelHeader& header) {
    const std::vector<float> means = header.metadata.list<float>("clip.vision.image_mean");
    const std::vector<float> deviations = header.metadata.list<float>("clip.vision.image_std");
    if (means.size() != mean.size() || deviations.size() != deviation.size() || !(std::ranges::min(deviations) > 0))
      fail("the image encoder has no valid image_mean and image_std; convert or download it again");
    for (size_t channel = 0; channel < mean.size(); ++channel) {
      deviation[channel] = kind.centers_pixels ? deviations[channel] / 2 : deviations[channel];
      mean[channel] = kind.centers_pixels ? means[channel] + deviation[channel] : means[channel];
    }
  }
};

}  // namespace ix
