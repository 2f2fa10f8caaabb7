#include "visibility.h"

#include <cstring>

namespace standin {

WriteLog::Entry* WriteLog::find(Word word) {
  const Word page = word / kPage;
  return page < pages_.size() && pages_[page] ? &(*pages_[page])[word % kPage] : nullptr;
}

WriteLog::Entry& WriteLog::at(Word word) {
  const Word page = word / kPage;
  if (page >= pages_.size()) pages_.resize(page + 1);
  if (!pages_[page]) pages_[page] = std::make_unique<std::array<Entry, kPage>>();
  return (*pages_[page])[word % kPage];
}

void Visibility::fence(Observer& block) {
  block.fenced = ++clock_;
  if (block.epoch) epochs_[block.epoch].released = clock_;
  block.epoch = 0;
}

void Visibility::note_write(Observer& block, WriteLog& log, Word offset, const char* bytes,
                            Word size) {
  if (!block.epoch) {
    block.epoch = epochs_.size();
    epochs_.push_back({block.started, ++clock_});
  }
  bytes -= offset % 8;
  for (Word word = offset / 8; word * 8 < offset + size; ++word, bytes += 8) {
    WriteLog::Entry& entry = log.at(word);
    if (entry.epoch == block.epoch && !entry.was_missed) continue;
    // Any earlier write to the word now becomes visible to all.
    entry = {0, block.epoch};
    std::memcpy(&entry.before, bytes, 8);
  }
}

char* Visibility::read(const Observer& block, WriteLog& log, Word offset, const char* bytes,
                       Word size, bool is_volatile) {
  bytes -= offset % 8;
  Word* seen = seen_;
  for (Word word = offset / 8; word * 8 < offset + size; ++word, bytes += 8, ++seen) {
    std::memcpy(seen, bytes, 8);
    WriteLog::Entry* entry = log.find(word);
    if (!entry || !entry->epoch) continue;
    const Epoch& write = epochs_[entry->epoch];
    if (write.block == block.started || write.released < block.fenced) continue;
    if (entry->was_missed && (is_volatile || write.began < block.started)) continue;
    entry->was_missed = true;
    *seen = entry->before;
  }
  return reinterpret_cast<char*>(seen_) + offset % 8;
}

}  // namespace standin
