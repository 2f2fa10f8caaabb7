// Streams, and the order among those of one GPU.
#pragma once

#include <mutex>

#include "driver.hpp"

namespace pkport::cuda {

// A stream that has no implicit order with the legacy stream.
class Stream {
 public:
  explicit Stream(Handle context);
  ~Stream();
  Stream(const Stream&) = delete;

  Handle handle;
};

// The legacy stream is pkport's own. Work on any other stream comes after what the legacy stream
// holds, and before what it is given later, so only two such streams can run unordered.
//
// Any call that adds to a full queue blocks, so these methods are for `without_gil`, and have a
// lock of their own. They need the context to be current.
class StreamOrder {
 public:
  Handle record(Handle stream);  // returns an event, for `recycle` to take back
  void recycle(Handle event);

  void order(Handle first, Handle second);  // what `second` gets next runs after `first` so far
  void join();  // what the legacy stream gets next runs after pkport's work on all the others
  void before_work(Handle stream);
  void after_work(Handle stream);

 private:
  std::recursive_mutex mutex_;
  std::vector<std::pair<Handle, Handle>> unjoined_;  // (stream, event)
  std::mutex spare_mutex_;                           // never held during a call to the driver
  std::vector<Handle> spare_events_;
};

}  // namespace pkport::cuda
