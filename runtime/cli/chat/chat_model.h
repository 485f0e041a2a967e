// The model of a chat with its conversation. Another model, or other settings, can take over between turns.
#pragma once

#include <memory>

#include "runtime/cli/terminal_session.h"

namespace ix {

class ChatModel {
 public:
  // `flags` are the command line's, without the defaults of a Modelfile.
  ChatModel(const Options& flags, Screen& screen) : flags_(flags), screen_(screen) { load(prepared(flags)); }

  [[nodiscard]] const ModelSource& source() const { return flags_.model; }
  [[nodiscard]] const std::string& default_system() const { return default_system_; }
  [[nodiscard]] bool is_loaded() const { return conversation_ != nullptr; }
  TerminalSession& session() { return *session_; }
  Conversation& conversation() { return *conversation_; }

  void set(const std::string& name, const std::string& value) {
    Options flags = flags_;
    set_option(flags, name, value);
    session_->use_settings(apply_modelfile(flags));
    conversation_->use_task(session_->task());
    flags_ = std::move(flags);
  }

  // The two may not fit in memory together, so the old one is unloaded first, and loaded again if the new one fails.
  void replace(const std::string& name) {
    const Options flags = flags_for(name);
    const Options options = prepared(flags);
    require_decoder(open_model(options).metadata());
    const Transcript transcript = conversation_->transcript();
    try {
      load(options);
      if (transcript.has_images()) session_->require_vision();
      flags_ = flags;
    } catch (const Error&) {
      load(prepared(flags_));
      conversation_->restart(transcript);
      throw;
    }
    conversation_->restart(transcript);
  }

 private:
  static Options prepared(const Options& flags) { return prepare_model(apply_modelfile(flags)); }

  // Less the flags that were for the first model alone.
  [[nodiscard]] Options flags_for(const std::string& name) const {
    Options flags = flags_;
    flags.model = {.path = name,
                   .token = source().token,
                   .offline = source().offline,
                   .may_be_repo = true,
                   .trusted = source().trusted};
    flags.draft.path.clear();
    flags.draft.repo.clear();
    flags.adapters.clear();
    flags.images.clear();
    flags.mmproj.clear();
    flags.chat_template.clear();
    flags.lossy = {};
    return flags;
  }

  void load(const Options& options) {
    conversation_.reset();
    session_.reset();
    os::return_free_memory();
    session_ = std::make_unique<TerminalSession>(options, screen_);
    conversation_ = std::make_unique<Conversation>(session_->start_conversation());
    default_system_ = options.system_prompt.value_or("");
  }

  Options flags_;
  Screen& screen_;
  std::string default_system_;  // of -sys, or else of the Modelfile
  std::unique_ptr<TerminalSession> session_;
  std::unique_ptr<Conversation> conversation_;
};

}  // namespace ix
