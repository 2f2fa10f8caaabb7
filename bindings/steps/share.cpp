// This rank's share of a distributed launch. pkport/distributed/shares.py plans it as a list of
// steps, which is found again here: between two kernels the caches are cold, which triples the cost
// of any Python code.

#include "../dispatch/dispatch.hpp"
#include "../views/small.hpp"
#include "steps.hpp"

namespace pkport {

// A plan, with the range and the Views that it was made for. It keeps none of their memory alive.
struct CachedShare {
  Box box;
  std::vector<py::weakref> views;
  py::object plan;
  std::shared_ptr<StepList> steps;
};

namespace {

constexpr size_t most_shares = 32;

struct {
  PyObject *plan, *rewrite_name, *rewrite, *one_thread;
} share_hooks;
PyObject* const cells_name = intern("_pkport_cells");
PyObject* const windows_name = intern("_windows");
PyObject* const bare_name = intern("_bare");

bool serves(const CachedShare& share, const Box& box, const py::list& views) {
  auto is_same = [](const py::weakref& kept, py::handle view) {
    return or_throw(PyObject_CallNoArgs(kept.ptr())).is(view);
  };
  return std::equal(box.begin, box.begin + box.rank, share.box.begin) &&
         std::equal(box.end, box.end + box.rank, share.box.end) &&
         std::equal(share.views.begin(), share.views.end(), views.begin(), views.end(), is_same);
}

std::shared_ptr<CachedShare> plan_share(const Variant& variant, const Box& box,
                                        const py::list& views, const Packed& packed) {
  py::list bounds;
  for (int axis = 0; axis < box.rank; ++axis) {
    bounds.append(box.begin[axis]);
    bounds.append(box.end[axis]);
  }
  auto share = std::make_shared<CachedShare>();
  share->box = box;
  for (py::handle view : views) share->views.emplace_back(view, py::handle());
  share->plan =
      py::handle(share_hooks.plan)(variant.owner, py::tuple(bounds), views, packed.arrays());
  share->steps = share->plan.attr("steps").cast<std::shared_ptr<StepList>>();
  return share;
}

class DistributedLaunch {
 public:
  explicit DistributedLaunch(LaunchCall& call) : call_(call) {
    if (recorder) py::module_::import("pkport.distributed.view").attr("refuse_recording")();
    PyObject* work = call.inputs.work;
    if (call.team_kind != TeamKind::None || PyList_Check(work) || PyTuple_Check(work)) {
      throw py::type_error(
          "a distributed launch takes one workunit, and a count, a RangePolicy or an "
          "MDRangePolicy");
    }
    call.inputs.keywords.push_back({share_hooks.rewrite_name, share_hooks.rewrite});
    // No order can hold across ranks, so a kernel that needs one must be refused.
    if (call.space == Serial) call.space = OpenMP, call.schedule = share_hooks.one_thread;
    int space = std::exchange(call.space, call.space == Debug ? OpenMP : call.space);
    variant_ = choose_variant(call, packed_);
    call.space = space;
    // The Views may be among the keywords, the members and the globals.
    for (const RecordedRead& read : variant_->reads) {
      if (read.key.ptr() == cells_name) views_.append(packed_.slots[read.parent]);
    }
    share_ = find_share();
  }

  py::object plan() const { return share_->plan; }

  // Returns the result of each part. The frame holds the Views, and then this object.
  py::list run() {
    views_.append(or_throw(PyCapsule_New(this, nullptr, nullptr)));
    share_->steps->run(views_);
    return results_;
  }

  // Launches the kernel once for each tuple of bounds in `parts`. Meanwhile the Views numbered in
  // `exchanged` show it the cells that their attribute `cells` names.
  void launch_parts(py::handle parts, py::handle exchanged, PyObject* cells) {
    try {
      show(exchanged, cells);
      for (py::handle bounds : py::reinterpret_borrow<py::tuple>(parts)) {
        // The parts draw random numbers as the one launch that they are.
        advance_counters(variant_->reads, packed_, 0);
        for (int axis = 0; axis < call_.box.rank; ++axis) {
          call_.box.begin[axis] = PyLong_AsLongLong(PyTuple_GetItem(bounds.ptr(), 2 * axis));
          call_.box.end[axis] = PyLong_AsLongLong(PyTuple_GetItem(bounds.ptr(), 2 * axis + 1));
        }
        count_items(call_);
        results_.append(launch(call_));
      }
    } catch (const std::exception&) {
      show(exchanged, bare_name);
      throw;
    }
    show(exchanged, bare_name);
  }

 private:
  std::shared_ptr<CachedShare> find_share() {
    auto& shares = variant_->shares;
    for (const auto& share : shares) {
      if (serves(*share, call_.box, views_)) return share;
    }
    auto share = plan_share(*variant_, call_.box, views_, packed_);
    // With no Views, the plan has checked the other arrays, which may change.
    if (!views_.empty()) shares.insert(shares.begin(), share);
    if (shares.size() > most_shares) {
      auto doomed = std::move(shares.back());
      shares.pop_back();
    }
    return share;
  }

  void show(py::handle exchanged, PyObject* attribute) {
    for (py::handle number : py::reinterpret_borrow<py::tuple>(exchanged)) {
      py::object view = views_[PyLong_AsSize_t(number.ptr())];
      py::tuple cells_and_windows = py::getattr(view, attribute);
      py::setattr(view, cells_name, cells_and_windows[0]);
      py::setattr(view, windows_name, cells_and_windows[1]);
    }
  }

  LaunchCall& call_;
  Packed packed_;
  std::shared_ptr<Variant> variant_;
  py::list views_;
  std::shared_ptr<CachedShare> share_;
  py::list results_;
};

py::object plan_of(LaunchCall& call) { return DistributedLaunch(call).plan(); }
py::object run_share(LaunchCall& call) { return DistributedLaunch(call).run(); }

py::object launch_parts(PyObject* const* args, Py_ssize_t) {
  auto* launch = static_cast<DistributedLaunch*>(PyCapsule_GetPointer(args[0], nullptr));
  launch->launch_parts(args[1], args[2], args[3]);
  return py::none();
}

}  // namespace

void add_shares(py::module_& module) {
  module.def("set_share_hooks",
             [](py::object plan, py::str name, py::object rewrite, py::str serial) {
               share_hooks = {plan.release().ptr(), name.release().ptr(), rewrite.release().ptr(),
                              serial.release().ptr()};
             });
  add_functions(module, {method<run_share, Pattern::For>("share_for"),
                         method<run_share, Pattern::Reduce>("share_reduce"),
                         method<plan_of, Pattern::Reduce>("plan_reduce"),
                         fast_function<launch_parts>("launch_parts")});
}

}  // namespace pkport
