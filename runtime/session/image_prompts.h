// From a rendered prompt with images' marks to its tokens, and from those to the engine's segments.
#pragma once

#include <charconv>
#include <memory>
#include <span>
#include <vector>

#include "core/digest.h"
#include "runtime/engine/job.h"
#include "runtime/session/prompt_length.h"
#include "runtime/text/image_marks.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/vision/vision.h"

namespace ix {

inline constexpr const char* kCannotSee = "this model reads only text; use a model with an image encoder, or --mmproj";

struct PromptTokens {
  std::vector<Token> tokens;        // with kImageToken for each token of an image
  std::vector<SharedImage> images;  // in the order of their tokens
};

class ImagePrompts {
 public:
  // `vision` is null if the model reads only text. Both must outlive this.
  ImagePrompts(const Tokenizer& tokenizer, const Vision* vision) : tokenizer_(tokenizer), vision_(vision) {}

  // `images` are those that the marks in `runs` count. encode_text(runs) tokenizes text. Images that alone take more
  // than `context` tokens are refused before memory is spent on those.
  template <class EncodeText>
  [[nodiscard]] PromptTokens encode(std::span<const TextRun> runs, std::span<const SharedImage> images, size_t context,
                                    const EncodeText& encode_text) const {
    if (!kSeesImages || images.empty()) return {encode_text(runs), {}};
    if (vision_ == nullptr) throw RequestError(RequestError::Kind::Invalid, kCannotSee);
    PromptTokens prompt;
    std::vector<TextRun> written;
    std::vector<ImageText::Run> image_runs;
    for (const TextRun& run : runs)
      split_at_image_marks(
          run.text, [&](std::string_view text) { written.push_back({std::string(text), run.trusted}); },
          [&](size_t index) {
            if (index >= images.size()) fail("a message refers to an image that is not in the request; send it again");
            ImageText text = vision_->text_of(images[index]->size());
            prompt.images.push_back(images[index]);
            written.push_back({std::move(text.text), true});
            image_runs.insert(image_runs.end(), text.runs.begin(), text.runs.end());
          });
    const std::vector<Token> text_tokens = encode_text(std::span<const TextRun>(written));
    size_t image_tokens = 0;
    for (const ImageText::Run& run : image_runs) image_tokens += run.tokens;
    const size_t replaced = vision_->kind().keeps_placeholder ? 0 : image_runs.size();
    if (image_tokens > context) throw PromptTooLong(text_tokens.size() + image_tokens - replaced, context, false);
    prompt.tokens = expand_placeholders(text_tokens, image_runs);
    return prompt;
  }

  [[nodiscard]] PromptTokens encode(std::span<const TextRun> runs, std::span<const SharedImage> images) const {
    return encode(runs, images, Config::kMaxContext, [&](auto text) { return tokenizer_.encode(text, true); });
  }

  // It takes the images of these tokens from the front of `images`.
  [[nodiscard]] SegmentedPrompt segments_of(const std::vector<Token>& tokens,
                                            std::span<const SharedImage>& images) const {
    if (!kSeesImages || images.empty()) return tokens;
    SegmentedPrompt prompt;
    auto at = tokens.begin();
    const auto add_text = [&] {
      const auto end = std::find(at, tokens.end(), kImageToken);
      prompt.segments.push_back({{std::exchange(at, end), end}});
    };
    for (add_text(); at != tokens.end(); images = images.subspan(1)) {
      assert(!images.empty());
      const std::shared_ptr<const PromptImage> image = for_engine(images.front());
      int first_embedding = 0;
      for (const ImageText::Run& run : vision_->text_of(images.front()->size()).runs) {
        assert(tokens.end() - at >= run.tokens);
        prompt.segments.push_back({std::vector<Token>(run.tokens, placeholder()), image, first_embedding, run.columns});
        first_embedding += run.tokens;
        at += run.tokens;
        add_text();
      }
    }
    return prompt;
  }

 private:
  [[nodiscard]] Token placeholder() const { return tokenizer_.find(vision_->kind().placeholder).value_or(kNoToken); }

  [[nodiscard]] std::vector<Token> expand_placeholders(const std::vector<Token>& text,
                                                       std::span<const ImageText::Run> runs) const {
    const Token image_token = placeholder();
    if (std::ranges::count(text, image_token) != std::ssize(runs))
      fail("the prompt has another number of {} tokens than its images need; leave that token out of the text",
           vision_->kind().placeholder);
    std::vector<Token> tokens;
    for (const Token token : text) {
      if (token != image_token || vision_->kind().keeps_placeholder) tokens.push_back(token);
      if (token != image_token) continue;
      tokens.insert(tokens.end(), runs.front().tokens, kImageToken);
      runs = runs.subspan(1);
    }
    return tokens;
  }

  [[nodiscard]] std::shared_ptr<const PromptImage> for_engine(const SharedImage& file) const {
    constexpr int kHex = 16, kWordDigits = 16;
    auto image = std::make_shared<PromptImage>();
    const std::string digest = Digest().add(vision_->digest()).add(file->bytes()).finish();
    for (size_t i = 0; i < image->hash.size(); ++i)
      std::from_chars(&digest[i * kWordDigits], &digest[i * kWordDigits] + kWordDigits, image->hash[i], kHex);
    image->embedding_size = vision_->embedding_size();
    image->attention = vision_->attention();
    image->encode = [vision = vision_, file](const std::atomic<bool>& stop) {
      return vision->encode(pixels_of(*file), stop);
    };
    return image;
  }

  static Image pixels_of(const ImageFile& file) try { return file.decode(); } catch (const Error& error) {
    throw Unanswerable(error.what());
  }

  const Tokenizer& tokenizer_;
  const Vision* vision_;
};

}  // namespace ix
