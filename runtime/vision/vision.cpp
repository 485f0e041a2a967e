// Compiles the image encoders once, for all the fronts.
#include "runtime/vision/vision.h"

#include <deque>
#include <mutex>

#include "core/digest.h"
#include "runtime/kernel_dispatch.h"
#include "runtime/vision/encoder_runner.h"

namespace ix {

namespace {

bool uses_floats(const ModelHeader& header, EncoderPrecision precision) {
  const auto is_f32 = [](const auto& entry) { return entry.second->type == TensorType::F32; };
  return precision == EncoderPrecision::Auto ? std::ranges::all_of(header.tensors, is_f32)
                                             : precision == EncoderPrecision::Float;
}

// Gemma 4's small models, which have per-layer inputs, were trained with causal images.
ImageAttention attention_of(const EncoderKind& kind, const Config& text_model) {
  return text_model.per_layer_input_size > 0 ? ImageAttention::Causal : kind.attention;
}

// The weights are not read until the first image, so the start of each tensor stands for it.
std::string digest_of(const ModelHeader& header, const EncoderConfig& config, bool is_float) {
  constexpr size_t kSampleBytes = 1024;
  Digest digest;
  digest.add(fmt::format("{} {} {}", config.min_tokens, config.max_tokens, is_float));
  for (const auto& [key, value] : header.metadata.entries()) digest.add(key).add(value.bytes);
  for (const auto& [name, tensor] : header.tensors) {
    digest.add(name).add(tensor->data.data(), std::min(kSampleBytes, tensor->data.size()));
    release_file_pages(tensor->data);
  }
  return digest.finish();
}

}  // namespace

bool holds_image_encoder(const ModelFile& file) { return holds_image_encoder(file.header()); }

struct Vision::State {
  State(const ModelFile& file, const Config& text_model, const LoadOptions& options)
      : header(encoder_header(file.header())),
        config(header, options.images),
        kernels(pick_kernels(options.isa)),
        is_float(uses_floats(header, options.images.precision)),
        arithmetic(is_float ? kernels.encoder.floats : kernels.encoder.int8),
        weights(header, config, text_model.hidden_size, kernels, arithmetic),
        runner(file, config, weights, kernels, arithmetic, prefill_threads(options)),
        attention(attention_of(config.kind, text_model)),
        has_mrope(text_model.architecture.has_mrope()),
        digest(digest_of(header, config, is_float)) {}

  static int prefill_threads(const LoadOptions& options) {
    if (options.batch_threads > 0) return options.batch_threads;
    return options.threads > 0 ? options.threads : default_threads();
  }

  const ModelHeader header;
  const EncoderConfig config;
  const KernelTable& kernels;
  const bool is_float;
  const EncoderArithmetic& arithmetic;
  EncoderWeights weights;
  std::mutex runner_mutex;
  EncoderRunner runner;
  const ImageAttention attention;
  const bool has_mrope;
  const std::string digest;
};

Vision::Vision(const ModelFile& file, const Config& text_model, const LoadOptions& options)
    : state_(std::make_unique<State>(file, text_model, options)) {}

Vision::~Vision() = default;

const EncoderKind& Vision::kind() const { return state_->config.kind; }
ImageAttention Vision::attention() const { return state_->attention; }
int Vision::embedding_size() const { return state_->weights.embedding_size(); }
int Vision::max_crop_tokens() const { return ImageLayout::max_crop_tokens(state_->config); }
const std::string& Vision::digest() const { return state_->digest; }

size_t Vision::memory_bytes() const {
  const size_t tokens = size_t(max_crop_tokens()) * ImageLayout::max_crops(state_->config);
  return state_->runner.memory_bytes() + sizeof(float) * tokens * embedding_size();
}

ImageText Vision::text_of(ImageSize size) const {
  const EncoderConfig& config = state_->config;
  const ImageLayout layout(config, size);
  const ImageSize whole = layout.crops.back().size;
  if (config.kind.positions == PositionEmbedding::PerAxis &&
      std::max(whole.width, whole.height) / config.patch_size > state_->weights.positions.rows / 2)
    fail("a picture of {} x {} is too thin for this model's positions; crop it, or lower --image-max-tokens",
         size.width, size.height);
  ImageText text = layout.text();
  for (ImageText::Run& run : text.runs)
    if (!state_->has_mrope) run.columns = 0;
  return text;
}

std::vector<float> Vision::encode(const Image& image, const std::atomic<bool>& stop) const {
  const ImageLayout layout(state_->config, image.size);
  std::deque<Image> resized;
  std::vector<const Image*> versions = {&image};
  for (const ImageLayout::Resize& step : layout.resizes) {
    const Image* source = versions[step.source];
    if (source->size != step.size) source = &resized.emplace_back(resize(*source, step.size, kind().filter));
    versions.push_back(source);
  }
  const std::lock_guard lock(state_->runner_mutex);
  return state_->runner.encode(layout, versions, stop);
}

}  // namespace ix
