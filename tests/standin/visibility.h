// Weak ordering between the blocks of a launch. Memory holds the newest values, and a load gets the
// value from before another block's write for as long as a GPU might plausibly return that:
//
// - A write is visible once its block has fenced, and after that the reading block has.
// - Without that, the first load to look for it misses it. Later volatile loads see it, so polls
// end.
// - Plain loads go on missing it in blocks that were running when it was made, as if cached.
//
// Atomics always act on the newest value. Within a block, everything is visible at once.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "status.h"

namespace standin {

// A block's place in the order of the launch's fences.
struct Observer {
  Word started = 0;  // which also identifies it
  Word fenced = 0;
  std::uint32_t epoch = 0;  // of its writes since that fence; 0 if there are none
};

// The launch's last write to each aligned word of one allocation.
class WriteLog {
 public:
  struct Entry {
    Word before = 0;
    std::uint32_t epoch = 0;  // 0 if the launch has not written the word
    bool was_missed = false;
  };

  bool empty() const { return pages_.empty(); }
  Entry* find(Word word);
  Entry& at(Word word);

 private:
  static constexpr Word kPage = 256;
  std::vector<std::unique_ptr<std::array<Entry, kPage>>> pages_;
};

class Visibility {
 public:
  WriteLog& log_of(Word allocation) { return logs_[allocation]; }
  Observer start_block() { return {++clock_}; }
  void fence(Observer& block);
  // For both, `bytes` is the memory at `offset` in the log's allocation. This one precedes a write.
  void note_write(Observer& block, WriteLog& log, Word offset, const char* bytes, Word size);
  // What a load sees, which is valid until the next one.
  char* read(const Observer& block, WriteLog& log, Word offset, const char* bytes, Word size,
             bool is_volatile);

 private:
  // One block's writes between two of its fences.
  struct Epoch {
    Word block = 0, began = 0, released = ~Word{0};
  };

  std::map<Word, WriteLog> logs_;
  std::vector<Epoch> epochs_{1};
  Word clock_ = 0;
  Word seen_[4] = {};  // as wide as the widest load
};

}  // namespace standin
