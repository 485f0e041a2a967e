// Runs an image encoder on all the threads. It holds the cores for a moment at a time, so that other streams go on.
#pragma once

#include <atomic>
#include <chrono>

#include "runtime/model/model_file.h"
#include "runtime/model/thread_team.h"
#include "runtime/vision/block_runner.h"

namespace ix {

// A parallel region whose phases are cut into rounds. Between two rounds, the engine may run a step.
class YieldingTeam {
 public:
  YieldingTeam(int threads, const std::atomic<bool>& stop) : threads_(threads), stop_(stop) {}

  [[nodiscard]] bool has_stopped() const { return has_stopped_; }

  template <class Body>
  void run(const Body& body) {
    ThreadTeam(threads_).run(threads_, body);
  }

  // All the workers call this. Once the team has stopped, it does nothing.
  template <class Work>
  void parallel_for(Worker& worker, int items, const Work& work) {
    const int rounds = ceil_div(items, kRoundItems * worker.count);
    for (int round = 0; round < rounds && !has_stopped_; ++round) {
      const int first = items * round / rounds, end = items * (round + 1) / rounds;
      worker.parallel_for(end - first, [&](int item) { work(first + item); });
      worker.single([&] { take_turns(); });
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kRoundItems = 8;  // for each thread; an item takes up to some tens of milliseconds
  static constexpr std::chrono::milliseconds kTurn{100};

  void take_turns() {
    has_stopped_ = stop_;
    if (Clock::now() - turn_start_ < kTurn) return;
    CoreLock::yield();
    turn_start_ = Clock::now();
  }

  const int threads_;
  const std::atomic<bool>& stop_;
  bool has_stopped_ = false;  // the same for all the workers between two rounds
  Clock::time_point turn_start_ = Clock::now();
};

class EncoderRunner {
 public:
  // All must outlive it.
  EncoderRunner(const ModelFile& file, const EncoderConfig& config, EncoderWeights& weights, const KernelTable& kernels,
                const EncoderArithmetic& arithmetic, int threads)
      : file_(file), config_(config), weights_(weights), kernels_(kernels), arithmetic_(arithmetic), threads_(threads) {
    for (const EncoderLinear* linear : weights.linears()) {
      weight_bytes_ += linear->groups() * linear->group_bytes();
      max_features_ = std::max({max_features_, linear->rows, linear->columns});
    }
  }

  // Of the weights and the largest workspace.
  [[nodiscard]] size_t memory_bytes() const {
    const int crop_blocks =
        ceil_div(ImageLayout::max_crop_tokens(config_) * config_.merge * config_.merge, kBlockTokens);
    const int blocks = std::min(crop_blocks + wanted_blocks() - 1, crop_blocks * ImageLayout::max_crops(config_));
    return weight_bytes_ + blocks * EncoderWorkspace::block_bytes(config_, arithmetic_) +
           threads_ * BlockRunner::scratch_bytes(max_features_);
  }

  // [token][embedding_size], for the crops in order. `versions` are the pictures that the crops refer to.
  std::vector<float> encode(const ImageLayout& layout, std::span<const Image* const> versions,
                            const std::atomic<bool>& stop) {
    file_.check_unchanged();
    YieldingTeam team(threads_, stop);
    if (!is_loaded_) load(team);
    size_t floats = 0;
    for (const ImageLayout::Crop& crop : layout.crops) floats += embedding_floats(crop);
    std::vector<float> embeddings(floats);
    std::vector<BlockRunner> runners;
    runners.reserve(threads_);
    for (int thread = 0; thread < threads_; ++thread) runners.emplace_back(config_, weights_, kernels_, max_features_);

    const std::vector<Pass> passes = plan_passes(layout, versions, embeddings.data());
    size_t blocks = 0;
    for (const Pass& pass : passes) blocks = std::max(blocks, pass.patch_blocks.size());
    const EncoderWorkspace workspace(config_, arithmetic_, static_cast<int>(blocks));
    team.run([&](Worker& worker) {
      for (const Pass& pass : passes) run_pass(team, worker, runners[worker.index], workspace, pass);
    });
    file_.check_unchanged();
    if (team.has_stopped()) embeddings.clear();
    return embeddings;
  }

 private:
  struct Block {
    CropState crop;
    int index;
  };

  // Crops that are encoded together. One at a time stays in cache best, but a large team needs more blocks than that.
  struct Pass {
    std::vector<Block> patch_blocks, token_blocks;
  };

  [[nodiscard]] int wanted_blocks() const { return 4 * threads_; }
  [[nodiscard]] size_t embedding_floats(const ImageLayout::Crop& crop) const {
    return size_t(config_.tokens_in(crop.size)) * weights_.embedding_size();
  }

  // Quantizes and packs the matrices. Only that copy stays resident.
  void load(YieldingTeam& team) {
    packed_ = Memory(weight_bytes_);
    const std::vector<EncoderLinear*> linears = weights_.linears();
    uint8_t* next = packed_.data();
    for (EncoderLinear* linear : linears)
      linear->packed = std::exchange(next, next + linear->groups() * linear->group_bytes());
    ScratchRows groups;
    groups.reserve(threads_, sizeof(float) * kGroupSize * round_up(max_features_, kGroupSize));
    team.run([&](Worker& worker) {
      for (const EncoderLinear* linear : linears) {
        team.parallel_for(worker, linear->groups(),
                          [&](int group) { pack(*linear, group, groups.rows()[worker.index]); });
        if (worker.index == 0) release_file_pages(linear->stored);
      }
    });
    is_loaded_ = !team.has_stopped();
  }

  static void pack(const EncoderLinear& linear, int group, float* rows) {
    const int columns = round_up(linear.columns, kGroupSize), first = group * kGroupSize;
    std::fill_n(rows, kGroupSize * columns, 0);
    for (int row = first; row < std::min(linear.rows, first + kGroupSize); ++row)
      linear.read_row(row, rows + (row - first) * columns);
    linear.arithmetic->pack_weights(rows, columns, linear.packed + group * linear.group_bytes());
  }

  std::vector<Pass> plan_passes(const ImageLayout& layout, std::span<const Image* const> versions,
                                float* embeddings) const {
    std::vector<Pass> passes;
    for (const ImageLayout::Crop& crop : layout.crops) {
      if (passes.empty() || std::ssize(passes.back().patch_blocks) >= wanted_blocks()) passes.emplace_back();
      Pass& pass = passes.back();
      const CropState state{.image = versions[crop.version],
                            .crop = crop,
                            .grid = {crop.size.width / config_.patch_size, crop.size.height / config_.patch_size},
                            .first_block = static_cast<int>(pass.patch_blocks.size()),
                            .embeddings = std::exchange(embeddings, embeddings + embedding_floats(crop))};
      for (int block = 0; block < state.blocks(); ++block) pass.patch_blocks.push_back({state, block});
      for (int block = 0; block * kBlockTokens < config_.tokens_in(crop.size); ++block)
        pass.token_blocks.push_back({state, block});
    }
    return passes;
  }

  void run_pass(YieldingTeam& team, Worker& worker, BlockRunner& runner, const EncoderWorkspace& workspace,
                const Pass& pass) const {
    const auto for_each = [&](const std::vector<Block>& blocks, const auto& work) {
      team.parallel_for(worker, static_cast<int>(blocks.size()), [&](int i) { work(blocks[i].crop, blocks[i].index); });
    };
    const auto project = [&](const ProjectorWeights& w, int offset) {
      for_each(pass.token_blocks,
               [&](const CropState& crop, int block) { runner.run_projector(w, workspace, crop, block, offset); });
    };
    for_each(pass.patch_blocks, [&](const CropState& crop, int block) { runner.embed(workspace, crop, block); });
    int offset = 0;
    for (const EncoderLayer& w : weights_.layers) {
      for_each(pass.patch_blocks,
               [&](const CropState& crop, int block) { runner.store_keys_and_values(w, workspace, crop, block); });
      for_each(pass.patch_blocks,
               [&](const CropState& crop, int block) { runner.finish_layer(w, workspace, crop, block); });
      if (!w.deepstack) continue;
      offset += w.deepstack->linears.back().rows;
      project(*w.deepstack, offset);
    }
    for_each(pass.patch_blocks,
             [&](const CropState& crop, int block) { runner.normalize_output(workspace, crop, block); });
    project(weights_.projector, 0);
  }

  const ModelFile& file_;
  const EncoderConfig& config_;
  EncoderWeights& weights_;
  const KernelTable& kernels_;
  const EncoderArithmetic& arithmetic_;
  const int threads_;
  size_t weight_bytes_ = 0;
  int max_features_ = 0;
  Memory packed_;
  bool is_loaded_ = false;
};

}  // namespace ix
