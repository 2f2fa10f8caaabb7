// Runs a list of frozen launches on the CPU, many times over, without the GIL. Each is a Job, as a
// plain launch is, so it cuts and combines alike.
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

TiledStep plan_step(FrozenLaunch& step, CpuVariant& variant, int threads) {
  const Word* words = step.packed.words.data();
  bool is_usual = &variant == step.variant.get();
  bool guard_moves = is_usual ? step.guard_moves() : !step.counters.empty();
  bool guard_held = !step.items || (!guard_moves && guard_holds(variant.guard, words, step.box));
  variant.load(guard_held);
  auto job = std::make_unique<Job>(variant, step.packed, step.box, step.items, guard_held, threads);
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
      Worker worker(supervisor, true, &memory_[0]);
      lead(worker, iterations, counts, seconds ? seconds->data() : nullptr);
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

  void share(TiledStep& step, Worker& leader) {
    auto take_part = [&](int thread) {
      if (!thread) return step.job->take_part(leader, 0, step.bins[0]);
      Worker worker(*running_, false, &memory_[thread]);
      step.job->take_part(worker, thread, step.bins[thread]);
    };
    run_on_threads(step.job->threads(), take_part, [&] { leader.must_stop(); });
  }

  void lead(Worker& worker, i64 iterations, const std::vector<Word>& counts, double* seconds) {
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
            share(step, worker);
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
