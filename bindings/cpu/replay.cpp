// Runs a list of frozen launches on the CPU, many times over, in one OpenMP region. Each is a Job,
// as a plain launch is, so it cuts and combines alike. One thread leads, and runs cheap steps
// alone.
#include <omp.h>

#include "../dispatch/dispatch.hpp"
#include "../steps/frozen.hpp"
#include "job.hpp"
#include "threads.hpp"

namespace pkport::cpu {
namespace {

// One version of a frozen launch, cut into tiles.
struct TiledStep {
  FrozenLaunch& frozen;
  CpuVariant& variant;
  std::unique_ptr<Job> job;
  std::vector<PrivateBins> bins;          // for each thread
  std::vector<TiledStep> other_versions;  // that the data has called for
};

// The barrier between steps. The leader opens it for each step that threads can share, and when no
// tile is left closes it and waits for those inside. So a thread that is asleep, or has lost its
// core, holds nobody up.
class alignas(64) Gate {
 public:
  template <class Work>
  void share(Worker& leader, TiledStep* step, Work work) {
    step_ = step;
    state_.fetch_add(turn, std::memory_order_release);
    work();
    state_.fetch_add(turn, std::memory_order_relaxed);
    leader.wait_until([&] { return state_.load(std::memory_order_acquire) % turn == 0; });
  }

  void end() { has_ended_.store(true, std::memory_order_relaxed); }

  void help(Worker& worker, int thread) {
    for (std::uint64_t seen = 0;;) {
      worker.wait_until([&] {
        std::uint64_t turns = state_.load(std::memory_order_relaxed) / turn;
        return (turns % 2 && turns != seen) || has_ended_.load(std::memory_order_relaxed);
      });
      if (has_ended_.load(std::memory_order_relaxed)) return;
      seen = state_.fetch_add(1, std::memory_order_acquire) / turn;
      if (seen % 2 && thread < step_->job->threads()) {
        step_->job->take_part(worker, thread, step_->bins[thread]);
      }
      state_.fetch_sub(1, std::memory_order_release);
    }
  }

 private:
  // The state counts the threads inside, and above them its turns. After an odd number it is open.
  static constexpr std::uint64_t turn = 1 << 20;

  std::atomic<std::uint64_t> state_{0};
  std::atomic<bool> has_ended_{false};
  TiledStep* step_ = nullptr;
};

TiledStep plan_step(FrozenLaunch& step, CpuVariant& variant, int threads) {
  const Word* words = step.packed.words.data();
  bool is_usual = &variant == step.variant.get();
  bool guard_moves = is_usual ? step.guard_moves() : !step.counters.empty();
  bool guard_held = !step.items || (!guard_moves && guard_holds(variant.guard, words, step.box));
  variant.load(guard_held);
  auto job = std::make_unique<Job>(variant, words, step.box, step.items, guard_held, threads);
  if (guard_moves) job->guard_each_tile();
  std::vector<PrivateBins> bins;
  for (int thread = 0; thread < job->threads(); ++thread) bins.push_back(job->new_bins());
  return {step, variant, std::move(job), std::move(bins), {}};
}

class CpuReplayer : public Replayer {
 public:
  explicit CpuReplayer(const StepList& steps) : Replayer(steps) { plan(dispatcher.threads); }

  void cancel() override {
    if (running_) running_->stop();
  }

 private:
  void repeat(i64 iterations, const std::vector<Word>& counts,
              std::vector<double>* seconds) override {
    if (launches_.empty()) return;
    if (planned_threads_ != dispatcher.threads) plan(dispatcher.threads);
    start_threads(memory_.size());
    if (seconds) seconds->resize(launches_.size());
    Supervisor supervisor(py::handle{});
    running_ = &supervisor;
    {
      WithoutGil released;
      Gate gate;
      auto take_part = [&](int thread) {
        Worker worker(supervisor, thread == 0, &memory_[thread]);
        if (thread) return gate.help(worker, thread);
        lead(worker, gate, iterations, counts, seconds ? seconds->data() : nullptr);
        gate.end();
      };
      if (memory_.size() == 1) {
        take_part(0);
      } else {
#pragma omp parallel num_threads(memory_.size())
        take_part(omp_get_thread_num());
      }
    }
    running_ = nullptr;
    supervisor.raise_if_stopped();
  }

  void plan(int threads) {
    std::vector<TiledStep> steps;
    int most = 1;
    for (const auto& step : launches_) {
      steps.push_back(plan_step(*step, static_cast<CpuVariant&>(*step->variant), threads));
      most = std::max(most, steps.back().job->threads());
    }
    memory_.resize(most);
    planned_ = std::move(steps);
    planned_threads_ = threads;
  }

  // Earlier steps may have written the data, so the version can be chosen only now.
  TiledStep& for_data(TiledStep& step) {
    auto version = [&](bool has_gil) {
      FrozenLaunch& frozen = step.frozen;
      return version_for_data(step.variant, frozen.packed.words.data(), frozen.box, frozen.items, 1,
                              has_gil);
    };
    CpuVariant* chosen = version(false);
    if (!chosen) running_->attempt([&] { chosen = version(true); });
    if (!chosen || chosen == &step.variant) return step;
    std::vector<TiledStep>& others = step.other_versions;
    for (TiledStep& other : others) {
      if (&other.variant == chosen) return other;
    }
    running_->attempt([&] { others.push_back(plan_step(step.frozen, *chosen, memory_.size())); });
    return running_->stopped() ? step : others.back();
  }

  void lead(Worker& worker, Gate& gate, i64 iterations, const std::vector<Word>& counts,
            double* seconds) {
    Supervisor& supervisor = *running_;
    for (i64 iteration = 0; iteration < iterations; ++iteration) {
      for (TiledStep& usual : planned_) {
        usual.frozen.set_counters(counts, iteration);
        bool depends_on_data = usual.variant.depends_on_data(usual.frozen.items);
        TiledStep& step = depends_on_data ? for_data(usual) : usual;
        Job& job = *step.job;
        Timing timing;
        {
          Stopwatch stopwatch(seconds ? &timing : nullptr);
          supervisor.report_to(step.variant.owner);
          if (!worker.is_stopped() && job.begin(worker)) {
            auto work = [&] { job.take_part(worker, 0, step.bins[0]); };
            job.threads() == 1 ? work() : gate.share(worker, &step, work);
            job.end(worker);
          }
        }
        if (seconds) seconds[&usual - planned_.data()] += timing.seconds;
        bool checks_signals = !job.is_cheap() || &usual == &planned_.back();
        if (checks_signals ? worker.must_stop() : worker.is_stopped()) {
          stopped_at = &usual - planned_.data();
          return;
        }
      }
    }
  }

  std::vector<TiledStep> planned_;
  int planned_threads_ = 0;
  std::vector<Worker::Scratch> memory_;  // for each thread that some step can use
  Supervisor* running_ = nullptr;        // guarded by the GIL
};

}  // namespace

void add_replayer(py::module_& module) {
  py::class_<CpuReplayer, Replayer>(module, "CpuReplayer")
      .def(py::init<const StepList&>())
      .def("run", &Replayer::run);  // again, since a cast to the base class is slow
}

}  // namespace pkport::cpu
