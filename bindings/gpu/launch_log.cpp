#include "launch_log.hpp"

namespace pkport::gpu {

// The count of faults when this thread first gave the device work that it has not yet waited for;
// else -1.
i64& LaunchLog::faults_before_my_work() const {
  thread_local std::vector<i64> counts;
  if (counts.size() <= number_) counts.resize(number_ + 1, -1);
  return counts[number_];
}

Word LaunchLog::site(py::handle reporter, py::handle label) {
  for (size_t k = sites_.size(); k-- && k + 32 >= sites_.size();) {
    if (sites_[k].reporter.is(reporter) && sites_[k].label.is(label)) return k;
  }
  sites_.push_back({borrow(reporter), borrow(label)});
  return sites_.size() - 1;
}

void LaunchLog::note_launch() {
  ++launches_;
  if (i64& seen = faults_before_my_work(); seen < 0) seen = faults_;
}

void LaunchLog::note_fault() {
  ++faults_;
  faults_before_my_work() = -1;
}

void LaunchLog::deliver(const std::vector<Site>& sites, const std::vector<Word>& records,
                        bool lost_prints) const {
  for (const Word* record = records.data(); record < records.data() + records.size();
       record += 3 + record[2]) {
    Word place = record[0] - 1;
    py::object step;
    if (place >= family_size) {
      py::int_ family(place / family_size);
      step = py::int_(place % family_size);
      auto is_family = [&](const Site& site) { return family.equal(site.label); };
      place = std::find_if(sites.begin(), sites.end(), is_family) - sites.begin();
    }
    const Site& site = sites.at(place);
    py::bytes values(reinterpret_cast<const char*>(record + 3), record[2] * sizeof(Word));
    site.reporter.attr("report")(title_, step ? step : site.label, record[1], values);
  }
  if (lost_prints) {
    raise_error(PyExc_RuntimeError,
                "kernels printed more than 8 MiB of values since the last wait, and the rest is "
                "lost. Their results are whole. Print less, or call pk.fence() more often.");
  }
}

void LaunchLog::finish_wait(bool is_for_all_work) {
  i64& seen = faults_before_my_work();
  bool was_skipped = seen >= 0 && seen != faults_;
  if (was_skipped || is_for_all_work) seen = -1;
  if (was_skipped) {
    raise_error(PyExc_RuntimeError,
                "%s may have skipped this thread's launches: another thread's launch faulted "
                "there, or was interrupted",
                title_.c_str());
  }
}

}  // namespace pkport::gpu
