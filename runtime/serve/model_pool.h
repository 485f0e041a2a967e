// A server of many models: each is loaded when a request names it, and unloaded when it has been idle for its
// keep_alive or when another needs its memory, but never under a request. One thread does all the loading and
// unloading.
#pragma once

#include <list>
#include <map>

#include "runtime/serve/memory_share.h"
#include "runtime/serve/residency.h"
#include "runtime/session/infill.h"

namespace ix {

// The models that there are to load. Any thread may use it.
class ModelCatalog {
 public:
  virtual ~ModelCatalog() = default;

  [[nodiscard]] virtual std::vector<ModelEntry> list() = 0;
  // Throws a 404.
  [[nodiscard]] virtual ModelEntry find(const std::string& name) = 0;
  // It may take long, if the model has to be converted.
  [[nodiscard]] virtual OpenedModel open(const ModelEntry& entry) = 0;
  [[nodiscard]] virtual ModelOutline outline(const ModelEntry& entry) = 0;
  [[nodiscard]] virtual bool has_image_encoder(const ModelEntry& entry) = 0;
  virtual void pull(const std::string& name, const PullProgress& progress) = 0;
  // Returns the model's whole name.
  virtual std::string remove(const std::string& name) = 0;
};

struct PoolOptions {
  size_t memory = 0;
  int max_models = INT32_MAX;
  KeepAlive keep_alive = {};  // for a model whose requests have set none
  bool loads_on_request = true;
  std::function<void(const Session&)> on_loaded = [](const Session& /*session*/) {};
  std::function<void(const std::string&)> on_unloaded = [](const std::string& /*name*/) {};
};

class ModelPool : public ServedModels {
 public:
  ModelPool(std::unique_ptr<ModelCatalog> catalog, PoolOptions options)
      : catalog_(std::move(catalog)), options_(std::move(options)), manager_([this] { manage(); }) {}
  ModelPool(const ModelPool&) = delete;

  // No request may be left.
  ~ModelPool() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    manager_.join();
  }

  [[nodiscard]] std::vector<ModelEntry> list() override { return catalog_->list(); }
  [[nodiscard]] ModelOutline outline(const ModelEntry& entry) override { return catalog_->outline(entry); }
  void pull(const std::string& name, const PullProgress& progress) override { catalog_->pull(name, progress); }
  void remove(const std::string& name) override { unload({catalog_->remove(name)}); }

  [[nodiscard]] bool sees_images(const ModelEntry& entry) override {
    {
      const std::lock_guard lock(mutex_);
      for (const ResidentPointer& each : residents_)
        if (each->session && each->entry.name == entry.name && each->entry.digest == entry.digest)
          return each->session->sees_images();
    }
    return catalog_->has_image_encoder(entry);
  }

  [[nodiscard]] std::vector<LoadedModel> loaded() const override {
    const std::lock_guard lock(mutex_);
    std::vector<LoadedModel> models;
    for (const ResidentPointer& each : residents_) {
      if (each->has_expired()) continue;
      models.push_back(
          {each->entry, each->bytes, each->share.context, each->session ? task_of(*each->session) : nullptr});
      if (!each->stays) models.back().time_left = each->time_left();
    }
    return models;
  }

  // Some clients name no model, such as editors' plugins for llama-server. They get the one of that kind that was used
  // last. Embeddings must name theirs, since two models' vectors cannot be compared.
  [[nodiscard]] ModelEntry find(const std::string& name, ModelUse use) override {
    if (!name.empty() || use == ModelUse::Embed) return catalog_->find(name);
    std::unique_lock lock(mutex_);
    const auto last = last_used_.find(use == ModelUse::Any ? ModelUse::Generate : use);
    const std::string last_name = last == last_used_.end() ? "" : last->second;
    lock.unlock();
    return catalog_->find(last_name);
  }

  [[nodiscard]] std::shared_ptr<Session> acquire(const ModelEntry& entry, const LoadWish& wish) override {
    Waiter waiter{entry, wish};
    std::unique_lock lock(mutex_);
    if (const ResidentPointer found = ready_for(waiter); found && !found->is_draining) {
      grant(waiter, found);
    } else if (!(options_.loads_on_request && wish.may_load) && !wish.is_explicit) {
      fail("{} is not loaded; load it with POST /models/load", entry.name);
    } else {
      wait_for_loading(waiter, lock);
    }
    lock.unlock();
    return {waiter.granted->session.get(),
            [this, resident = waiter.granted](Session* /*session*/) { release(*resident); }};
  }

  void unload(const ModelEntry& entry) override {
    const std::lock_guard lock(mutex_);
    for (const ResidentPointer& each : residents_)
      if (each->name == entry.name) each->keep_for({});
    changed_.notify_all();
  }

  [[nodiscard]] ServerLoad load() const override {
    const std::lock_guard lock(mutex_);
    ServerLoad load = unloaded_;
    for (const ResidentPointer& each : residents_)
      if (each->session) load.add(each->session->engine());
    return load;
  }

 private:
  using Clock = std::chrono::steady_clock;

  // A model that is planned, being loaded, or loaded.
  struct Resident : Tenant {
    ModelEntry entry;
    OpenedModel model;
    MemoryShare share;
    KeepAlive keep_alive = {};
    std::unique_ptr<Session> session;
    bool can_infill = false;

    void keep_for(KeepAlive time) {
      constexpr std::chrono::years kLongest{10};  // more would overflow the clock
      keep_alive = time;
      stays = time.count() < 0 || time > kLongest;
    }
    [[nodiscard]] KeepAlive time_left() const {
      return users > 0 || !session ? keep_alive : keep_alive - KeepAlive(Clock::now() - last_used);
    }
    [[nodiscard]] bool has_expired() const { return session && users == 0 && !stays && time_left().count() <= 0; }
  };
  using ResidentPointer = std::shared_ptr<Resident>;

  // A request that has no session yet.
  struct Waiter {
    const ModelEntry& entry;
    const LoadWish& wish;
    ResidentPointer planned = {}, granted = {};
    std::exception_ptr failure = {};

    [[nodiscard]] bool can_use(const Resident& model) const {
      return model.name == entry.name && model.entry.digest == entry.digest &&
             model.share.context >= std::min(wish.context, model.share.max_context);
    }
  };

  [[nodiscard]] ResidentPointer ready_for(const Waiter& waiter) const {
    for (const ResidentPointer& each : residents_)
      if (each->session && waiter.can_use(*each)) return each;
    return nullptr;
  }

  void grant(Waiter& waiter, const ResidentPointer& resident) {
    waiter.granted = resident;
    ++resident->users;
    if (waiter.wish.keep_alive) resident->keep_for(*waiter.wish.keep_alive);
    if (resident->session->is_embedding_model()) return;
    last_used_[resident->session->is_reranker() ? ModelUse::Rerank : ModelUse::Generate] = resident->name;
    if (resident->can_infill) last_used_[ModelUse::Infill] = resident->name;
  }

  void release(Resident& resident) {
    const std::lock_guard lock(mutex_);
    --resident.users;
    resident.last_used = Clock::now();
    changed_.notify_all();
  }

  void wait_for_loading(Waiter& waiter, std::unique_lock<std::mutex>& lock) {
    constexpr std::chrono::milliseconds kPoll{100};
    {
      // Of the requests that come together, one opens the model, and the others share its plan.
      std::mutex& opening = opening_[waiter.entry.name];
      lock.unlock();
      const std::lock_guard only_one(opening);
      lock.lock();
      for (const Waiter* other : waiters_)
        if (waiter.can_use(*other->planned)) waiter.planned = other->planned;
      if (!waiter.planned) {
        lock.unlock();
        waiter.planned = plan(waiter);
        lock.lock();
        // A model that is loaded again, with a longer context or from a newer file, stays as long as before.
        for (const ResidentPointer& older : residents_)
          if (older->name == waiter.entry.name && older->keep_alive.count() != 0)
            waiter.planned->keep_for(older->keep_alive);
      }
      waiters_.push_back(&waiter);
    }
    changed_.notify_all();
    try {
      while (!changed_.wait_for(lock, kPoll, [&] { return waiter.granted || waiter.failure; }))
        waiter.wish.check_not_cancelled();
    } catch (...) {
      waiters_.remove(&waiter);
      changed_.notify_all();
      throw;
    }
    if (waiter.failure) std::rethrow_exception(waiter.failure);
  }

  // A model that cannot run fails here, before any other is unloaded for it.
  [[nodiscard]] ResidentPointer plan(const Waiter& waiter) const {
    auto planned = std::make_shared<Resident>();
    planned->name = waiter.entry.name;
    planned->entry = waiter.entry;
    planned->model = catalog_->open(waiter.entry);
    planned->share = take_memory_share(planned->model, options_.memory, waiter.wish.context);
    planned->bytes = planned->share.bytes;
    planned->keep_for(planned->model.keep_alive.value_or(options_.keep_alive));
    return planned;
  }

  void manage() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const ResidentPointer next = schedule();
      const auto is_due = [](const ResidentPointer& each) {
        return each->has_expired() || (each->is_draining && each->users == 0);
      };
      if (const auto due = std::ranges::find_if(residents_, is_due); due != residents_.end()) {
        unload(due, lock);
      } else if (next) {
        load(next, lock);
      } else {
        KeepAlive wait = std::chrono::hours(1);
        for (const ResidentPointer& each : residents_)
          if (each->users == 0 && !each->stays) wait = std::min(wait, each->time_left());
        changed_.wait_for(lock, wait);
      }
    }
  }

  // Gives the waiters what is loaded, and returns the model to load next, if there is room for one.
  ResidentPointer schedule() {
    std::vector<ResidentPointer> wanted;
    std::vector<const Tenant*> tenants;
    // Those who came before the first that needs a loading are served even by a model that drains.
    grant_waiters([&](const Waiter& waiter, const Resident* ready) {
      if (ready != nullptr) return wanted.empty();
      wanted.push_back(waiter.planned);
      tenants.push_back(waiter.planned.get());
      return false;
    });
    std::vector<Tenant*> residents;
    for (const ResidentPointer& each : residents_) residents.push_back(each.get());
    const std::optional<size_t> next =
        plan_residency(residents, tenants, {static_cast<int64_t>(options_.memory), options_.max_models});
    grant_waiters(
        [](const Waiter& /*waiter*/, const Resident* ready) { return ready != nullptr && !ready->is_draining; });
    return next ? wanted[*next] : nullptr;
  }

  // may_have(waiter, the loaded model that it can use or null) is asked for each, the oldest first.
  template <class MayHave>
  void grant_waiters(const MayHave& may_have) {
    for (auto at = waiters_.begin(); at != waiters_.end();) {
      const ResidentPointer ready = ready_for(**at);
      if (!may_have(**at, ready.get())) {
        ++at;
        continue;
      }
      grant(**at, ready);
      at = waiters_.erase(at);
      changed_.notify_all();
    }
  }

  void load(const ResidentPointer& resident, std::unique_lock<std::mutex>& lock) {
    residents_.push_back(resident);
    lock.unlock();
    std::unique_ptr<Session> session;
    std::exception_ptr failure;
    try {
      session = std::make_unique<Session>(*resident->model.file, resident->model.options);
      options_.on_loaded(*session);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (failure) {
      residents_.remove(resident);
      for (Waiter* waiter : waiters_)
        if (waiter->planned == resident) waiter->failure = failure;
      waiters_.remove_if([](const Waiter* waiter) { return waiter->failure != nullptr; });
      return changed_.notify_all();
    }
    resident->can_infill = InfillTokenSet(resident->model.file->metadata(), session->tokenizer()).exists();
    resident->session = std::move(session);
    resident->last_used = Clock::now();
    // All of them, before another model can claim its memory.
    grant_waiters([&](const Waiter& /*waiter*/, const Resident* ready) { return ready == resident.get(); });
  }

  void unload(std::list<ResidentPointer>::iterator due, std::unique_lock<std::mutex>& lock) {
    const ResidentPointer resident = std::move(*due);
    residents_.erase(due);
    std::unique_ptr<Session> session = std::move(resident->session);
    unloaded_.add(session->engine(), /*is_loaded=*/false);
    lock.unlock();
    session.reset();
    resident->model = {};
    os::return_free_memory();
    options_.on_unloaded(resident->name);
    lock.lock();
  }

  const std::unique_ptr<ModelCatalog> catalog_;
  const PoolOptions options_;

  mutable std::mutex mutex_;  // for all below, and for what changes in a Resident or a Waiter
  std::condition_variable changed_;
  std::list<ResidentPointer> residents_;
  std::list<Waiter*> waiters_;  // the oldest first
  std::map<std::string, std::mutex> opening_;
  std::map<ModelUse, std::string> last_used_;
  ServerLoad unloaded_;
  bool stopping_ = false;
  Thread manager_;
};

}  // namespace ix
