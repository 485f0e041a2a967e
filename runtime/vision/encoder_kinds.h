// The table of image encoders, by llama.cpp's projector type. Each field names an operation, never a family. Sizes come
// from the file, and so does whether a layer has biases, a gate, QK-norm, norms after its sublayers, or clamps.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "runtime/image/image.h"
#include "runtime/model/batch.h"

namespace ix {

// How the model's image processor turns a picture into the crops that the encoder sees: see image_layout.h.
enum class Resizing {
  Square,             // stretched to the encoder's one size
  TilesAndOverview,   // enlarged or shrunk to a longest edge, then square tiles and a square overview
  TilesAndThumbnail,  // as AreaRange; a large one is first cut into the grid of tiles that is nearest in shape
  AreaRange,          // its own size, rounded to whole tokens, within a least and a most area
  FillArea,           // the largest size of its shape within an area
  LongestEdge,        // shrunk to a longest edge, then rounded up to whole tokens
};

enum class PositionEmbedding {
  None,
  Grid,                // a square table, which is resized bilinearly with antialiasing
  GridAlignedCorners,  // the same, with plain bilinear interpolation and aligned corners
  PerAxis,             // a table for the column plus one for the row
};

// Which dimensions of a head rotate together, and by which of a patch's coordinates.
enum class Rope2d {
  None,
  RowThenColumn,  // pairs i and i + head_dim / 2; the first half of the pairs by row, and the rest by column
  Staggered,      // the same, but rows take the even frequencies and columns the odd ones
  HalfPerAxis,    // each half of the head has pairs of its own: the first half by column, and the second by row
};

// How a square of patches becomes one token.
enum class Merging { Concatenate, ConcatenateByChannel, Average };

enum class MergedNorm { None, LayerNorm, RmsNorm, RmsNormWithoutWeights };

struct EncoderKind {
  std::string_view name;  // GGUF's clip.projector_type

  Resizing resizing;
  Filter filter = Filter::Bicubic;
  int min_tokens = 0, max_tokens = 0;  // of a crop, where its size is free; the file or the user may give others
  bool centers_pixels = false;         // from 0..1 to -1..1, after the file's mean and deviation

  bool patch_is_token = false;  // the file's patch_size is merged before the embedding, not after the layers
  PositionEmbedding positions = PositionEmbedding::Grid;
  Rope2d rope = Rope2d::None;
  float rope_base = 10000;
  bool uses_rms_norm = false;
  bool unscaled_scores = false, normalizes_values = false;
  Gating gelu = Gating::GeluTanh;  // what clip.use_gelu means

  // The projector: a norm of each patch, the merge, a norm of each token, then linear layers with a GELU before the
  // last. A norm or a linear layer that the file lacks is left out.
  std::string_view patch_norm = "v.post_ln";
  int merge = 2;  // patches along a token's side, unless the file says
  Merging merging = Merging::Concatenate;
  bool scales_merged = false;  // by sqrt(hidden_size)
  MergedNorm merged_norm = MergedNorm::None;
  std::string_view merged_norm_name = {};
  std::array<std::string_view, 3> linears = {};
  bool transposed_linears = false;

  // In the prompt. `placeholder` is the token that an image's tokens replace, and `template_text` what the model's chat
  // template writes for an image.
  std::string_view placeholder, template_text = placeholder;
  std::string_view before = {}, after = {};  // around the whole image
  bool keeps_placeholder = false;            // the image's tokens follow it instead
  // Formats of the row and the column, from 1. `after_row` follows each row of tiles, or without tiles lies between the
  // rows of tokens.
  std::string_view before_tile = {}, after_row = {}, before_overview = {}, before_lone_crop = {};
  ImageAttention attention = ImageAttention::Causal;
};

inline constexpr EncoderKind kEncoderKinds[] = {
    {.name = "idefics3",
     .resizing = Resizing::TilesAndOverview,
     .filter = Filter::Lanczos,
     .linears = {"mm.model.fc"},
     .placeholder = "<image>",
     .after = "<fake_token_around_image>",
     .before_tile = "<fake_token_around_image><row_{}_col_{}>",
     .after_row = "\n",
     .before_overview = "\n<fake_token_around_image><global-img>",
     .before_lone_crop = "<fake_token_around_image><global-img>"},
    {.name = "gemma3",
     .resizing = Resizing::Square,
     .filter = Filter::Bilinear,
     .merge = 4,
     .merging = Merging::Average,
     .merged_norm = MergedNorm::RmsNorm,
     .merged_norm_name = "mm.soft_emb_norm",
     .linears = {"mm.input_projection"},
     .transposed_linears = true,
     .placeholder = "<start_of_image>",
     .before = "\n\n",
     .after = "<end_of_image>\n\n",
     .keeps_placeholder = true,
     .attention = ImageAttention::Whole},
    {.name = "lfm2",
     .resizing = Resizing::TilesAndThumbnail,
     .filter = Filter::Bilinear,
     .min_tokens = 64,
     .max_tokens = 256,
     .merged_norm = MergedNorm::LayerNorm,
     .merged_norm_name = "mm.input_norm",
     .linears = {"mm.1", "mm.2"},
     .placeholder = "<image>",
     .before = "<|image_start|>",
     .after = "<|image_end|>",
     .before_tile = "<|img_row_{}_col_{}|>",
     .before_overview = "<|img_thumbnail|>"},
    {.name = "qwen3vl_merger",
     .resizing = Resizing::AreaRange,
     .min_tokens = 64,
     .max_tokens = 16384,
     .positions = PositionEmbedding::GridAlignedCorners,
     .rope = Rope2d::RowThenColumn,
     .linears = {"mm.0", "mm.2"},
     .placeholder = "<|image_pad|>",
     .template_text = "<|vision_start|><|image_pad|><|vision_end|>",
     .before = "<|vision_start|>",
     .after = "<|vision_end|>"},
    {.name = "gemma4v",
     .resizing = Resizing::FillArea,
     .max_tokens = 280,
     .centers_pixels = true,
     .positions = PositionEmbedding::PerAxis,
     .rope = Rope2d::HalfPerAxis,
     .rope_base = 100,
     .uses_rms_norm = true,
     .unscaled_scores = true,
     .normalizes_values = true,
     .merge = 3,
     .merging = Merging::Average,
     .scales_merged = true,
     .merged_norm = MergedNorm::RmsNormWithoutWeights,
     .linears = {"mm.input_projection"},
     .placeholder = "<|image|>",
     .before = "<|image>",
     .after = "<image|>",
     .attention = ImageAttention::WholeInSlidingLayers},
    {.name = "gemma4uv",
     .resizing = Resizing::FillArea,
     .max_tokens = 280,
     .patch_is_token = true,
     .positions = PositionEmbedding::PerAxis,
     .merge = 3,
     .merged_norm = MergedNorm::RmsNormWithoutWeights,
     .linears = {"mm.input_projection"},
     .placeholder = "<|image|>",
     .before = "<|image>",
     .after = "<image|>",
     .attention = ImageAttention::WholeInSlidingLayers},
    {.name = "pixtral",
     .resizing = Resizing::LongestEdge,
     .max_tokens = 16384,
     .positions = PositionEmbedding::None,
     .rope = Rope2d::Staggered,
     .uses_rms_norm = true,
     .gelu = Gating::GeluErf,
     .patch_norm = "mm.input_norm",
     .merge = 1,
     .merging = Merging::ConcatenateByChannel,
     .linears = {"mm.patch_merger", "mm.1", "mm.2"},
     .placeholder = "[IMG]",
     .after = "[IMG_END]",
     .after_row = "[IMG_BREAK]"},
};

inline const EncoderKind& find_encoder_kind(std::string_view name) {
  std::vector<std::string_view> names;
  for (const EncoderKind& kind : kEncoderKinds) {
    if (kind.name == name) return kind;
    names.push_back(kind.name);
  }
  fail("the image encoder {} is not supported; use a model with one of these: {}", name, fmt::join(names, ", "));
}

}  // namespace ix
