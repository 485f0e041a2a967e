// Decides which of a server's models are unloaded to make room, and which is loaded next. It only decides, so it is
// tested with no model.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace ix {

struct Tenant {
  std::string name;
  size_t bytes = 0;
  int users = 0;
  bool stays = false;        // its keep_alive is for ever
  bool is_draining = false;  // it takes no more requests, and is unloaded when those that it has are done
  std::chrono::steady_clock::time_point last_used = {};
};

struct Room {
  int64_t bytes = 0, models = 0;

  [[nodiscard]] bool holds(const Tenant& model) const {
    return bytes >= static_cast<int64_t>(model.bytes) && models > 0;
  }
  [[nodiscard]] Room with(const Tenant& model) const { return {bytes - static_cast<int64_t>(model.bytes), models - 1}; }
  [[nodiscard]] Room without(const Tenant& model) const {
    return {bytes + static_cast<int64_t>(model.bytes), models + 1};
  }
};

// `wanted` are the models that requests wait for, the oldest first. This marks as draining the residents that the first
// of them needs gone, and returns the index of one that can be loaded now.
inline std::optional<size_t> plan_residency(std::vector<Tenant*> residents, std::span<const Tenant* const> wanted,
                                            Room total) {
  Room free = total;
  for (const Tenant* resident : residents) free = free.with(*resident);
  // An older version of the model must go. Idle ones cost no waiting, and one that has begun to drain goes on with it.
  const std::string first_name = wanted.empty() ? "" : wanted[0]->name;
  std::ranges::sort(residents, {}, [&](const Tenant* each) {
    return std::tuple(each->name != first_name, each->users > 0, !each->is_draining, each->stays, each->last_used);
  });
  for (Tenant* resident : residents) resident->is_draining = false;
  if (wanted.empty()) return std::nullopt;

  const Tenant& first = *wanted[0];
  Room drained = free;
  size_t victims = 0;
  for (; victims < residents.size() && (!drained.holds(first) || residents[victims]->name == first.name); ++victims)
    drained = drained.without(*residents[victims]);
  if (victims == 0) return 0;
  // A small one may stay after all, if a large one has to go too.
  for (size_t i = victims; i-- > 0;) {
    Tenant& victim = *residents[i];
    victim.is_draining = victim.name == first.name || !drained.with(victim).holds(first);
    if (!victim.is_draining) drained = drained.with(victim);
  }
  // A later one need not wait, if it takes nothing that the first is waiting for.
  for (size_t i = 1; i < wanted.size(); ++i) {
    const bool has_version =
        std::ranges::count(residents, wanted[i]->name, &Tenant::name) > 0 || wanted[i]->name == first.name;
    if (!has_version && free.holds(*wanted[i]) && drained.with(*wanted[i]).holds(first)) return i;
  }
  return std::nullopt;
}

}  // namespace ix
