// A device's launches since its last wait, so that what a kernel reports can name its launch.
// Everything here is guarded by the GIL.
#pragma once

#include <map>
#include <thread>

#include "../abi.hpp"
#include "../python.hpp"

namespace pkport::gpu {

// Each record is the site plus one, the message, the number of values, and the values.
using Records = std::vector<Word>;

class LaunchLog {
 public:
  struct Site {
    py::object reporter;
    py::object label;
    std::thread::id launcher{};
  };

  // Messages call the device by its `title`.
  explicit LaunchLog(std::string title) : title_(std::move(title)) {}

  // The number by which records name a launch. Wait for the device first if the log `is_full`.
  Word site(py::handle reporter, py::handle label);
  bool is_full() const { return sites_.size() >= 4096; }
  // A replay's kernels keep their numbers: `family_size` times the int that it gives `site` as a
  // label before each run, plus the step's.
  static constexpr Word family_size = Word{1} << 32;

  void note_launch();
  void note_fault();
  i64 launches() const { return launches_; }

  // Empties the log. Call it when all the launches are done.
  std::vector<Site> take_sites() { return std::exchange(sites_, {}); }

  // Hands each record to its site's reporter, which prints or raises it. `fault` has one or none.
  void deliver(const std::vector<Site>& sites, const Records& prints, const Records& fault,
               bool lost_prints);

  // Ends a wait. Raises if a fault that another thread received came from this one's work, or may
  // have stopped it.
  void finish_wait(bool is_for_all_work);

 private:
  struct Report {
    Site site;
    py::tuple arguments;
    i64 faults;  // the count of them when it was made

    void deliver() const { site.reporter.attr("report")(*arguments); }
  };

  Report report_of(const std::vector<Site>& sites, const Word* record) const;
  i64& faults_before_my_work() const;

  static inline size_t logs_ = 0;
  const size_t number_ = logs_++;
  const std::string title_;
  std::vector<Site> sites_;
  std::map<std::thread::id, Report> unheard_faults_;  // by the thread that launched them
  i64 launches_ = 0;
  i64 faults_ = 0;
};

}  // namespace pkport::gpu
