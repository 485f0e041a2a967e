// A server of one model, and perhaps an embedder or a reranker beside it. They are loaded from its start to its end.
#pragma once

#include "runtime/serve/served_models.h"

namespace ix {

class FixedModels : public ServedModels {
 public:
  struct Member {
    ModelEntry entry;
    OpenedModel model;
    std::unique_ptr<Session> session;
    // Whether a name is that of another model on this machine.
    std::function<bool(const std::string&)> is_other_model;
  };

  // The first generates, and the last embeds or reranks.
  explicit FixedModels(std::vector<Member> members) : members_(std::move(members)) {}

  [[nodiscard]] std::vector<ModelEntry> list() override {
    std::vector<ModelEntry> entries;
    entries.reserve(members_.size());
    for (const Member& member : members_) entries.push_back(member.entry);
    return entries;
  }

  [[nodiscard]] std::vector<LoadedModel> loaded() const override {
    std::vector<LoadedModel> models;
    for (const Member& member : members_) {
      const MemoryPlan& plan = member.session->model().memory();
      models.push_back({member.entry, plan.fixed_bytes() + size_t(plan.kv_bytes(plan.context)), plan.context,
                        task_of(*member.session)});
    }
    return models;
  }

  // Any name will do, since clients have defaults of their own, such as OpenAI's models.
  [[nodiscard]] ModelEntry find(const std::string& name, ModelUse use) override {
    const Member &first = members_.front(), &last = members_.back();
    if (use == ModelUse::Any) return is_named(last, name) ? last.entry : first.entry;
    if (use == ModelUse::Rerank) return last.session->is_reranker() ? last.entry : first.entry;
    if (use != ModelUse::Embed) return first.entry;
    // Vectors of two models cannot be compared.
    const Member& embedder = last.session->is_reranker() ? first : last;
    const bool is_other_member =
        std::ranges::any_of(members_, [&](const Member& each) { return is_named(each, name); });
    if (!is_named(embedder, name) && (is_other_member || embedder.is_other_model(name)))
      throw ApiError(404,
                     fmt::format("this server's embeddings are from {}, not from {:.200}", embedder.entry.name, name),
                     "model_not_found", "model");
    return embedder.entry;
  }

  [[nodiscard]] std::shared_ptr<Session> acquire(const ModelEntry& entry, const LoadWish& /*wish*/) override {
    return {std::shared_ptr<void>(), member_of(entry).session.get()};
  }
  [[nodiscard]] ModelOutline outline(const ModelEntry& entry) override { return member_of(entry).model.outline(); }
  [[nodiscard]] bool sees_images(const ModelEntry& entry) override { return member_of(entry).session->sees_images(); }

  void unload(const ModelEntry& /*entry*/) override { fail("a server of one model keeps it loaded; stop the server"); }
  void pull(const std::string& /*name*/, const PullProgress& /*progress*/) override { refuse_to_manage(); }
  void remove(const std::string& /*name*/) override { refuse_to_manage(); }

  [[nodiscard]] const Session* only_generator() const override { return members_.front().session.get(); }

  [[nodiscard]] ServerLoad load() const override {
    ServerLoad load;
    load.add(only_generator()->engine());
    return load;
  }

  void check_health() const override try {
    for (const Member& member : members_) member.model.file->check_unchanged();
  } catch (const Error&) {
    throw ApiError(503, "the model's file has changed; restart the server");
  }

 private:
  static bool is_named(const Member& member, const std::string& name) {
    return name == member.entry.name || std::ranges::count(member.entry.aliases, name) > 0;
  }

  [[nodiscard]] const Member& member_of(const ModelEntry& entry) const {
    const ModelEntry& first = members_.front().entry;
    return entry.name == first.name && entry.path == first.path ? members_.front() : members_.back();
  }

  std::vector<Member> members_;
};

}  // namespace ix
