// A model's image encoder and projector, as a session sees them. The weights are read with the first image.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "runtime/image/image_file.h"
#include "runtime/model/config.h"
#include "runtime/model/model_file.h"
#include "runtime/vision/encoder_kinds.h"

namespace ix {

// What stands for one image in a prompt.
struct ImageText {
  // Consecutive tokens of the image. Its embeddings are those of all the runs, in order.
  struct Run {
    int tokens = 0;
    int columns = 0;  // of the grid that they form, if the text model has M-RoPE; else 0
  };

  std::string text;  // with the kind's placeholder once for each run
  std::vector<Run> runs;
};

// Whether a projector's file or one of Ollama's models holds an image encoder, of any kind.
bool holds_image_encoder(const ModelFile& file);

// Any thread may use it.
class Vision {
 public:
  // Fails if the encoder is damaged, unsupported or another model's. The file must outlive it.
  Vision(const ModelFile& file, const Config& text_model, const LoadOptions& options);
  ~Vision();

  [[nodiscard]] const EncoderKind& kind() const;
  [[nodiscard]] ImageAttention attention() const;
  [[nodiscard]] int embedding_size() const;  // floats for each token, with those of any deepstack layers
  [[nodiscard]] int max_crop_tokens() const;
  // The most that the weights, the workspace and one image's embeddings take.
  [[nodiscard]] size_t memory_bytes() const;
  // Of all that decides the embeddings besides the image.
  [[nodiscard]] const std::string& digest() const;

  [[nodiscard]] ImageText text_of(ImageSize size) const;
  // [token][embedding_size]. Once `stop` is set, it soon returns, with no result.
  [[nodiscard]] std::vector<float> encode(const Image& image, const std::atomic<bool>& stop) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ix
