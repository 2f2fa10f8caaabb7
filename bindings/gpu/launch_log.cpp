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
  std::thread::id launcher = std::this_thread::get_id();
  for (size_t k = sites_.size(); k-- && k + 32 >= sites_.size();) {
    const Site& site = sites_[k];
    if (site.reporter.is(reporter) && site.label.is(label) && site.launcher == launcher) return k;
  }
  sites_.push_back({borrow(reporter), borrow(label), launcher});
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

LaunchLog::Report LaunchLog::report_of(const std::vector<Site>& sites, const Word* record) const {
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
  return {site, py::make_tuple(title_, step ? step : site.label, record[1], values), faults_};
}

void LaunchLog::deliver(const std::vector<Site>& sites, const Records& prints, const Records& fault,
                        bool lost_prints) {
  std::optional<Report> failure;
  if (!fault.empty()) {
    failure = report_of(sites, fault.data());
    std::thread::id launcher = failure->site.launcher;
    if (launcher != std::this_thread::get_id())
      unheard_faults_.insert_or_assign(launcher, *failure);
  }
  for (size_t start = 0; start < prints.size(); start += 3 + prints[start + 2]) {
    report_of(sites, &prints[start]).deliver();
  }
  if (failure) failure->deliver();
  if (lost_prints) {
    raise_error(PyExc_RuntimeError,
                "kernels printed more than 8 MiB of values since the last wait, and the rest is "
                "lost. Their results are whole. Print less, or call pk.fence() more often.");
  }
}

void LaunchLog::finish_wait(bool is_for_all_work) {
  i64& seen = faults_before_my_work();
  i64 before = seen;
  bool was_skipped = before >= 0 && before != faults_;
  if (was_skipped || is_for_all_work) seen = -1;
  if (was_skipped) {
    // A new thread may have the id of one that ended before it heard of its fault.
    auto own = unheard_faults_.extract(std::this_thread::get_id());
    if (own && own.mapped().faults > before) own.mapped().deliver();
    raise_error(PyExc_RuntimeError,
                "%s may have skipped this thread's launches: another thread's launch faulted "
                "there, or was interrupted",
                title_.c_str());
  }
}

}  // namespace pkport::gpu
