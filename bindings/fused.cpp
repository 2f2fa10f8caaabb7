#include "fused.hpp"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <vector>

#include "values.hpp"
#include "view.hpp"

namespace pkport {

thread_local bool step_is_brief = false;

namespace {

// (a key, the arrays' memory, the arrays, the numbers), if all are host arrays, floats and ints.
py::object sort_arguments(const py::tuple& arguments) {
  std::vector<i64> key;
  py::list arrays, originals, numbers;
  for (py::handle each : arguments) {
    Word unused[2];
    Kind kind = read_scalar(each.ptr(), unused);
    if (kind == PythonFloat || kind == PythonInt) {
      key.push_back(kind);
      numbers.append(each);
      continue;
    }
    std::optional<Array> x = find_array(each.ptr());
    bool is_view = Py_TYPE(each.ptr()) == slice_type;
    if (!x || x->kind == Unsupported || x->device != on_host) return py::none();
    if (!is_view && x->object != each.ptr()) return py::none();
    bool is_element = is_view && reinterpret_cast<ViewBase*>(each.ptr())->is_element;
    key.insert(key.end(), {x->kind, x->rank, x->writeable, x->is_atomic, is_view + is_element});
    key.insert(key.end(), x->shape, x->shape + x->rank);
    key.insert(key.end(), x->strides, x->strides + x->rank);
    arrays.append(py::handle(x->object));
    originals.append(each);
  }
  py::bytes packed(reinterpret_cast<char*>(key.data()), key.size() * sizeof(i64));
  return py::make_tuple(packed, arrays, originals, numbers);
}

// `function(*values)`, of which the last go by `names`, once each run has filled in its own.
struct BoundStep {
  // A place among the values, a block, and how to find the value in that block's memory: by a
  // function, by a shape, strides and an offset on the host, or else as the whole of it.
  using Layout = std::tuple<std::vector<Py_ssize_t>, std::vector<Py_ssize_t>, Py_ssize_t>;
  using Part = std::tuple<size_t, py::object, py::object, std::optional<Layout>>;

  py::object function;
  std::vector<py::object> values;
  py::tuple names;
  std::vector<Part> parts;
  std::vector<std::pair<size_t, size_t>> numbers;  // a place among the values, and among those
  std::vector<py::object> starts, ends;            // blocks to allocate before, and to free after
  bool is_brief;

  void run(py::dict& memory, const py::list& given) const {
    for (const py::object& block : starts) memory[block] = block.attr("allocate")();
    std::vector<py::object> own = values;
    for (const auto& [place, block, within, layout] : parts) {
      py::object& value = own.at(place) = memory[block];
      if (layout) {
        const auto& [shape, strides, offset] = *layout;
        py::array whole = value;
        const char* start = static_cast<const char*>(whole.data()) + offset;
        value = py::array(whole.dtype(), shape, strides, start, whole);
      } else if (!within.is_none()) {
        value = within(value);
      }
    }
    for (auto [place, number] : numbers) own.at(place) = given[number];
    std::vector<PyObject*> pointers(own.size());
    for (size_t k = 0; k < own.size(); ++k) pointers[k] = own[k].ptr();
    step_is_brief = is_brief;
    auto result = py::reinterpret_steal<py::object>(
        PyObject_Vectorcall(function.ptr(), pointers.data(), own.size() - names.size(),
                            names.empty() ? nullptr : names.ptr()));
    step_is_brief = false;
    if (!result) throw py::error_already_set();
    for (const py::object& block : ends) {
      if (PyDict_DelItem(memory.ptr(), block.ptr())) throw py::error_already_set();
    }
  }
};

}  // namespace

void add_fused(py::module_& module) {
  using Objects = std::vector<py::object>;
  using Fields = std::tuple<py::object, Objects, py::tuple, std::vector<BoundStep::Part>,
                            std::vector<std::pair<size_t, size_t>>, Objects, Objects, bool>;
  struct BoundSteps {
    std::vector<BoundStep> steps;
  };
  module.def("sort_arguments", &sort_arguments);
  py::class_<BoundSteps>(module, "BoundSteps")
      .def(py::init([](const std::vector<Fields>& given) {
        BoundSteps made;
        for (const Fields& each : given) {
          made.steps.push_back(std::apply([](auto&... x) { return BoundStep{x...}; }, each));
        }
        return made;
      }))
      .def("run", [](const BoundSteps& self, py::dict memory, const py::list& numbers) {
        for (const BoundStep& step : self.steps) step.run(memory, numbers);
      });
}

}  // namespace pkport
