// Values as bytes, between ranks that run the same version of the program. A message lists its fields once, in a
// function that takes either a WireWriter or a WireReader.
#pragma once

#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "core/error.h"
#include "runtime/platform/ring.h"

namespace ix {

class WireWriter {
 public:
  Ring::Message bytes;

  template <class... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }

 private:
  template <class Value>
  void put(const Value& value) {
    if constexpr (requires { value.fields(*this, value); }) {
      Value::fields(*this, value);
    } else if constexpr (std::is_trivially_copyable_v<Value>) {
      append(&value, sizeof value);
    } else if constexpr (std::is_trivially_copyable_v<typename Value::value_type>) {
      put(static_cast<uint32_t>(value.size()));
      append(value.data(), value.size() * sizeof(value[0]));
    } else {
      put(static_cast<uint32_t>(value.size()));
      for (const auto& item : value) put(item);
    }
  }

  void append(const void* data, size_t size) {
    bytes.insert(bytes.end(), static_cast<const uint8_t*>(data), static_cast<const uint8_t*>(data) + size);
  }
};

class WireReader {
 public:
  explicit WireReader(std::span<const uint8_t> bytes) : rest_(bytes) {}

  template <class... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }

 private:
  template <class Value>
  void get(Value& value) {
    if constexpr (requires { value.fields(*this, value); }) {
      Value::fields(*this, value);
    } else if constexpr (std::is_trivially_copyable_v<Value>) {
      take(&value, sizeof value);
    } else if constexpr (std::is_trivially_copyable_v<typename Value::value_type>) {
      value.resize(get_count());
      take(value.data(), value.size() * sizeof(value[0]));
    } else {
      value.resize(get_count());
      for (auto& item : value) get(item);
    }
  }

  size_t get_count() {
    uint32_t count = 0;
    get(count);
    require(count);
    return count;
  }

  void take(void* out, size_t size) {
    require(size);
    if (size > 0) std::memcpy(out, rest_.data(), size);
    rest_ = rest_.subspan(size);
  }

  void require(size_t size) const {
    if (size > rest_.size())
      fail("a message from another rank is cut short; run the same inference-x-mpi on every host");
  }

  std::span<const uint8_t> rest_;
};

// Every message goes once around the ring, from rank 0 back to it.
enum class MessageKind : uint8_t { Join, Open, Ready, Step, Stepped, Close, Leave };

template <class... Values>
Ring::Message make_message(MessageKind kind, const Values&... values) {
  WireWriter writer;
  writer(kind, values...);
  return std::move(writer.bytes);
}

inline MessageKind kind_of(const Ring::Message& message) { return static_cast<MessageKind>(message.at(0)); }

template <class... Values>
void read_message(const Ring::Message& message, Values&... values) {
  WireReader(std::span(message).subspan(sizeof(MessageKind)))(values...);
}

// For rank 0, with no step on its way. The other ranks may change the values.
template <class... Values>
void send_around(Ring& ring, MessageKind kind, Values&... values) {
  ring.send(make_message(kind, values...));
  read_message(ring.receive(), values...);
}

}  // namespace ix
