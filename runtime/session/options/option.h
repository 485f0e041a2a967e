// One row of the option table: an option's names in each front, its values, and the member of Settings that holds it.
#pragma once

#include <cassert>
#include <span>
#include <string_view>
#include <type_traits>

#include "core/error.h"
#include "runtime/session/options/settings.h"

namespace ix {

// A reference to a member of Settings, of any type. Numbers, switches and enums are all stored from a double.
class OptionField {
 public:
  template <class T>
  explicit OptionField(T* member) : member_(member), store_(store<T>), print_(print<T>), copy_(copy<T>) {}

  void set(double number) const { store_(member_, number, {}); }
  void set(std::string_view text) const { store_(member_, 0, text); }

  // `other` is the same member of other Settings.
  void copy_from(const OptionField& other) const { copy_(member_, other.member_); }

  // A double cannot hold every seed.
  void set_seed(uint64_t seed) const { *static_cast<uint64_t*>(member_) = seed; }

  // Empty for an optional that is unset. Batch progress files store this spelling, so it must not change.
  [[nodiscard]] std::string text() const { return print_(member_); }

 private:
  template <class T>
  static void store(void* member, double number, std::string_view text) {
    T& value = *static_cast<T*>(member);
    if constexpr (std::is_same_v<T, std::string>) {
      value = text;
    } else if constexpr (std::is_class_v<T>) {
      store<typename T::value_type>(&value.emplace(), number, text);
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(static_cast<int>(number));
    } else {
      value = static_cast<T>(number);
    }
  }

  template <class T>
  static std::string print(const void* member) {
    const T& value = *static_cast<const T*>(member);
    if constexpr (std::is_same_v<T, std::string>) {
      return value;
    } else if constexpr (std::is_class_v<T>) {
      return value ? print<typename T::value_type>(&*value) : "";
    } else if constexpr (std::is_same_v<T, CacheType>) {
      return std::string(kCacheTypeNames[static_cast<int>(value)]);
    } else if constexpr (std::is_enum_v<T>) {
      return fmt::format("{}", static_cast<int>(value));
    } else {
      return fmt::format("{}", value);
    }
  }

  template <class T>
  static void copy(void* member, const void* other) {
    *static_cast<T*>(member) = *static_cast<const T*>(other);
  }

  void* member_;
  void (*store_)(void*, double, std::string_view);
  std::string (*print_)(const void*);
  void (*copy_)(void*, const void*);
};

// What an option may be set to.
struct OptionValues {
  enum Kind {
    Switch,   // a bool
    Integer,  // from `min` to `max`
    Real,     // the same
    Seed,     // a uint64_t
    Size,     // in bytes; a flag gives it with a unit
    Choice,   // an enum, whose enumerators `choices` names in order
    Word,     // a string, which is one of `choices` if there are any
    Text,     // a string that is an input, so a second, different flag for it is an error
    Texts,    // a string that holds a JSON list of at most `max` strings; each flag adds one
    Stages,   // a string of SamplerStages, which sampler_list.h reads
  };
  // llama.cpp's flags spell "the default" as a number.
  enum MeansDefault { Never, IfNegative, IfNotPositive };

  Kind kind;
  double min = 0, max = 0;
  MeansDefault means_default = Never;
  double json_min = min;  // JSON has null for the default, so its range may be narrower
  std::span<const std::string_view> choices = {};

  [[nodiscard]] bool is_number() const { return kind == Integer || kind == Real; }

  [[nodiscard]] bool is_default(double number) const {
    if (means_default == IfNotPositive) return static_cast<float>(number) <= 0;
    return means_default == IfNegative && number < 0;
  }
};

// Lists of names have spaces between them. A front has no such option if its name for it is empty.
struct Option {
  // A heading of --help. Commands declare a group at a time, and rows without one by name.
  enum Group { NoGroup, Answers, Template, Sampling, Load, Images, Rope, Speculation };

  // For an option that turns a stage of the sampler on.
  struct StageSwitch {
    std::optional<SamplerStage> stage = {};
    double off = 0;  // the option's value with which the stage does nothing
  };

  Group group = NoGroup;
  const char* flags = "";      // then the value's name in --help, unless it is a plain switch
  const char* variables = "";  // the first that is set counts
  const char* help = "";       // "{}" stands for the default
  OptionField (*field)(Settings&) = nullptr;
  OptionValues values = {OptionValues::Switch};
  const char* request_fields = "";  // the first that is present counts
  const char* library_key = "";     // in the options of ix_load
  const char* modelfile = "";       // Ollama's PARAMETER
  const char* gguf_key = "";        // after "general.sampling.": the model's own default
  StageSwitch sampler = {{}, 0};
  bool changes_answer = true;    // if so, fingerprints and batch progress cover it
  const char* stored_name = "";  // see name()

  // The first flag, unless `stored_name` says otherwise. Batch progress files store it, so it must not change.
  [[nodiscard]] std::string name() const {
    const std::string_view names = *stored_name != '\0' ? stored_name : flags;
    return std::string(names.substr(0, names.find(' ')));
  }

  [[nodiscard]] bool is_given(const Settings& settings) const { return settings.given.contains(name()); }

  // The field, for setting it.
  OptionField give(Settings& settings) const {
    settings.given.insert(name());
    return field(settings);
  }

  // As if it had never been given.
  void reset(Settings& settings) const {
    Settings defaults;
    field(settings).copy_from(field(defaults));
    settings.given.erase(name());
  }

  // For flags and Modelfile parameters, where a number may mean the default.
  void give_number(Settings& settings, double number) const {
    assert(number >= values.min && number <= values.max);
    if (!values.is_default(number)) give(settings).set(number);
  }

  [[nodiscard]] std::string text(const Settings& settings) const {
    return field(const_cast<Settings&>(settings)).text();
  }
  [[nodiscard]] std::string default_text() const { return text(Settings()); }
};

}  // namespace ix
