#include "share.hpp"

#include <pybind11/stl.h>

#include <algorithm>
#include <vector>

#include "../dispatch/dispatch.hpp"
#include "../views/small.hpp"

namespace pkport {

// A plan, for the range and the Views that it was made for. It keeps none of their memory.
struct Share {
  Box box;
  std::vector<py::weakref> views;
  std::vector<Halo*> halos;  // which live as long as the Views

  py::object plan;  // the rest is from here
  py::object add_step;
  std::vector<size_t> exchanged, written;
  std::vector<Box> parts;
  bool is_interior_first;
};

namespace {

constexpr size_t most_shares = 32;

struct {
  PyObject *plan, *stage_name, *stage, *one_thread;
} share_hooks;
PyObject *cells_name, *windows_name, *bare_name, *early_name, *padded_name;

using Views = std::vector<py::object>;

bool serves(const Share& share, const Box& box, const Views& views) {
  auto is_same = [](const py::weakref& known, const py::object& view) { return known().is(view); };
  return std::equal(box.begin, box.begin + box.rank, share.box.begin) &&
         std::equal(box.end, box.end + box.rank, share.box.end) &&
         std::equal(share.views.begin(), share.views.end(), views.begin(), views.end(), is_same);
}

std::shared_ptr<Share> plan_share(const Variant& variant, const Box& box, const Views& views,
                                  const Packed& packed) {
  py::list bounds;
  for (int axis = 0; axis < box.rank; ++axis) {
    bounds.append(box.begin[axis]);
    bounds.append(box.end[axis]);
  }
  auto share = std::make_shared<Share>();
  share->box = box;
  for (const py::object& view : views) {
    share->views.emplace_back(view, py::handle());
    share->halos.push_back(view.attr("_halo").cast<Halo*>());
  }
  py::object plan = share->plan =
      py::handle(share_hooks.plan)(variant.owner, py::tuple(bounds), views, packed.arrays());
  share->add_step = plan.attr("add_step");
  share->exchanged = plan.attr("exchanged").cast<std::vector<size_t>>();
  share->written = plan.attr("written").cast<std::vector<size_t>>();
  share->is_interior_first = plan.attr("is_interior_first").cast<bool>();
  for (const auto& ends : plan.attr("parts").cast<std::vector<std::vector<i64>>>()) {
    Box& part = share->parts.emplace_back(box);
    for (int axis = 0; axis < box.rank; ++axis) {
      part.begin[axis] = ends.at(2 * axis);
      part.end[axis] = ends.at(2 * axis + 1);
    }
  }
  return share;
}

class DistributedLaunch {
 public:
  explicit DistributedLaunch(Call& call) : call_(call) {
    if (recorder) py::module_::import("pkport.distributed.view").attr("refuse_recording")();
    PyObject* work = call.inputs.work;
    if (call.team_kind != TeamKind::None || PyList_Check(work) || PyTuple_Check(work)) {
      throw py::type_error(
          "a distributed launch takes one workunit, and a count, a RangePolicy or an "
          "MDRangePolicy");
    }
    call.inputs.keywords.push_back({share_hooks.stage_name, share_hooks.stage});
    // No order can hold across ranks, so a kernel that needs one must be refused.
    if (call.space == Serial) call.space = OpenMP, call.schedule = share_hooks.one_thread;
    int space = std::exchange(call.space, call.space == Debug ? OpenMP : call.space);
    variant_ = choose_variant(call, packed_);
    call.space = space;
    // The Views may be among the keywords, the members and the globals.
    for (const Read& read : variant_->reads) {
      if (read.key.ptr() == cells_name) views_.push_back(packed_.slots[read.parent]);
    }
    share_ = find_share();
  }

  py::object plan() const { return share_->plan; }

  // Returns the result of each part.
  py::list run() {
    const Share& share = *share_;
    share.add_step();
    for (size_t k : share.exchanged) share.halos[k]->start();
    for (size_t k : share.written) share.halos[k]->has_changed = true;
    py::list results;
    auto part = share.parts.begin();
    if (share.is_interior_first) run_parts(part, part + 1, early_name, results), ++part;
    for (size_t k : share.exchanged) share.halos[k]->finish();
    run_parts(part, share.parts.end(), padded_name, results);
    return results;
  }

 private:
  using Part = std::vector<Box>::const_iterator;

  std::shared_ptr<Share> find_share() {
    auto& shares = variant_->shares;
    for (const auto& each : shares) {
      if (serves(*each, call_.box, views_)) return each;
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

  void show(PyObject* sight_name) {
    for (size_t k : share_->exchanged) {
      py::tuple sight = py::getattr(views_[k], sight_name);
      py::setattr(views_[k], cells_name, sight[0]);
      py::setattr(views_[k], windows_name, sight[1]);
    }
  }

  // The parts draw random numbers as the one launch that they are.
  void rewind_counters() {
    for (size_t k = 0; k < variant_->reads.size(); ++k) {
      const Read& read = variant_->reads[k];
      if (read.written && read.expect == Expect::Scalar) {
        py::setattr(packed_.slots[read.parent], read.key, packed_.slots[k + 1]);
      }
    }
  }

  void run_parts(Part part, Part end, PyObject* sight_name, py::list& results) {
    try {
      for (show(sight_name); part != end; ++part) {
        rewind_counters();
        call_.box = *part;
        count_items(call_);
        results.append(launch(call_));
      }
    } catch (const std::exception&) {
      show(bare_name);
      throw;
    }
    show(bare_name);
  }

  Call& call_;
  Packed packed_;
  std::shared_ptr<Variant> variant_;
  Views views_;
  std::shared_ptr<Share> share_;
};

py::object plan_of(Call& call) { return DistributedLaunch(call).plan(); }
py::object run_share(Call& call) { return DistributedLaunch(call).run(); }

}  // namespace

void add_shares(py::module_& module) {
  cells_name = PyUnicode_InternFromString("_pkport_cells");
  windows_name = PyUnicode_InternFromString("_windows");
  bare_name = PyUnicode_InternFromString("_bare");
  early_name = PyUnicode_InternFromString("_early");
  padded_name = PyUnicode_InternFromString("_padded");
  module.def("set_share_hooks",
             [](py::object plan, py::str name, py::object stage, py::str serial) {
               share_hooks = {plan.release().ptr(), name.release().ptr(), stage.release().ptr(),
                              serial.release().ptr()};
             });
  static PyMethodDef methods[] = {method<Pattern::For, run_share>("share_for"),
                                  method<Pattern::Reduce, run_share>("share_reduce"),
                                  method<Pattern::Reduce, plan_of>("plan_reduce"),
                                  {}};
  if (PyModule_AddFunctions(module.ptr(), methods)) throw py::error_already_set();
}

}  // namespace pkport
