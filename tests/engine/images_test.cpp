// Images in the engine, with made-up embeddings: each is encoded once, and changes no other request's answer or pace.
// Also run under ThreadSanitizer.
#include <gtest/gtest.h>

#include <semaphore>

#include "tests/support/engine.h"

namespace ix::testing::images_test {

constexpr int kColumns = 10, kImageTokens = 9 * kColumns;

// Makes images for one model, and counts how often they are encoded.
struct Camera {
  const ModelFile& file;
  ImageAttention attention = ImageAttention::Causal;
  std::atomic<int> encodings = 0;
  std::function<void(const std::atomic<bool>& stop)> while_encoding = nullptr;

  Segment image(uint64_t seed) {
    const Config config(file.metadata(), {});
    auto made = std::make_shared<PromptImage>(
        PromptImage{{seed, seed << 20, seed << 30, seed << 40}, config.hidden_size, attention, {}});
    made->encode = [this, seed, floats = kImageTokens * config.hidden_size](const std::atomic<bool>& stop) {
      ++encodings;
      if (while_encoding) while_encoding(stop);
      std::mt19937 random(seed);
      return normal_floats(random, floats);
    };
    return {std::vector<Token>(kImageTokens, 1), made, 0, config.architecture.has_mrope() ? kColumns : 0};
  }

  // Some text, an image, and a question.
  Request question(uint64_t image_seed, int before, unsigned question_seed) {
    Request asked = request(random_tokens(before, 1), 12);
    asked.prompt.segments.push_back(image(image_seed));
    asked.prompt.segments.push_back({random_tokens(9, question_seed)});
    return asked;
  }
};

void expect_same_answers_as_alone(const ModelFile& file, ImageAttention attention) {
  Camera camera{file, attention};
  std::vector<Request> requests;
  std::vector<std::vector<Token>> expected;
  for (unsigned i = 0; i < 6; ++i) {
    requests.push_back(camera.question(1 + i % 2, i < 4 ? 50 : 3, i));
    expected.push_back(collect(TestEngine(file, with_context(256)).submit(requests.back())).tokens);
  }
  EXPECT_NE(expected[0], collect(TestEngine(file, with_context(256)).submit(camera.question(2, 50, 0))).tokens);

  // The steps are shorter than an image and its text, and in the second engine requests are preempted.
  for (const bool is_tight : {false, true}) {
    LoadOptions load = with_context(256);
    load.max_step_tokens = kImageTokens + 7;
    const MemoryPlan plan = ModelPlan(file, load).memory();
    if (is_tight) load.ram = plan.fixed_bytes() + 2 * plan.kv_bytes(256);
    TestEngine engine(file, load, {.prefix_cache_bytes = SIZE_MAX, .speculation = {4, false}});
    camera.encodings = 0;
    std::vector<std::shared_ptr<EventChannel>> channels;
    channels.reserve(requests.size());
    for (const Request& asked : requests) channels.push_back(engine.submit(asked));
    for (size_t i = 0; i < channels.size(); ++i) EXPECT_EQ(collect(channels[i]).tokens, expected[i]) << i;
    EXPECT_EQ(collect(engine.submit(requests[0])).tokens, expected[0]);
    EXPECT_EQ(camera.encodings, 2);
  }
}

TEST(Images, ChunkingBatchingAndCachingChangeNoAnswer) {
  expect_same_answers_as_alone(tiny_model(), ImageAttention::Causal);
  expect_same_answers_as_alone(tiny_model(), ImageAttention::Whole);
  expect_same_answers_as_alone(tiny_stateful()[0], ImageAttention::Causal);
  expect_same_answers_as_alone(tiny_stateful()[1], ImageAttention::WholeInSlidingLayers);
}

TEST(Images, ASecondQuestionFindsTheImageInThePrefixCache) {
  Camera camera{tiny_model()};
  TestEngine engine(tiny_model(), with_context(256));
  collect(engine.submit(camera.question(1, 50, 1)));
  EXPECT_EQ(collect(engine.submit(camera.question(1, 50, 2))).done.usage.cached_tokens, 50 + kImageTokens);
  EXPECT_EQ(collect(engine.submit(camera.question(2, 50, 2))).done.usage.cached_tokens, 50);
  Request salted = camera.question(1, 50, 1);
  salted.cache_salt = 1;
  collect(engine.submit(salted));
  EXPECT_EQ(camera.encodings, 3);
}

TEST(Images, OtherRequestsGoOnWhileOneIsEncodedAndCancellingStopsIt) {
  Camera camera{tiny_model()};
  std::binary_semaphore has_begun(0), has_stopped(0);
  camera.while_encoding = [&](const std::atomic<bool>& stop) {
    has_begun.release();
    while (!stop) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    has_stopped.release();
  };
  TestEngine engine(tiny_model(), with_context(256));
  const auto waiting = engine.submit(camera.question(1, 5, 1));
  has_begun.acquire();
  EXPECT_EQ(collect(engine.submit(request(random_tokens(20, 3), 30))).tokens.size(), 30U);
  waiting->cancel();
  EXPECT_EQ(collect(waiting).done.finish, Finish::Cancelled);
  has_stopped.acquire();
  camera.while_encoding = nullptr;
  EXPECT_EQ(collect(engine.submit(camera.question(1, 5, 1))).done.finish, Finish::MaxTokens);
}

TEST(Images, OneThatCannotBeReadFailsOnlyItsOwnRequest) {
  Camera good{tiny_model()}, bad{tiny_model()};
  bad.while_encoding = [](const std::atomic<bool>& /*stop*/) { throw Unanswerable("it is damaged"); };
  TestEngine engine(tiny_model(), with_context(256));
  const auto failing = engine.submit(bad.question(1, 5, 1)), other = engine.submit(good.question(2, 5, 1));
  const Event failure = collect(failing).done;
  EXPECT_EQ(failure.error, "it is damaged");
  EXPECT_EQ(failure.fault, Fault::Request);
  EXPECT_EQ(collect(other).done.finish, Finish::MaxTokens);
}

}  // namespace ix::testing::images_test
