// Runs NumPy's OpenBLAS on pkport's threads. Its own spin when idle, so where products and kernels
// take turns, they would keep pkport's from the cores.
#include <climits>

#include "../dispatch/dispatch.hpp"
#include "../views/pages.hpp"
#include "../views/values.hpp"
#include "threads.hpp"

namespace pkport::cpu {
namespace {

template <class Function>
Function* function_at(Address address) {
  return reinterpret_cast<Function*>(address);
}

struct Blas {
  Address sgemm, dgemm, get_threads, set_threads;
  Address take_buffer, return_buffer;  // 0 if this build does not export them
  size_t buffer_bytes;
  bool has_wide_integers, has_small_kernels;
  int buffers = 0, holders = 0, own_threads = 1;

  // OpenBLAS maps a buffer for each thread that is inside it, keeps it for good, and ends the
  // process if it cannot. This throws instead.
  void reserve(int callers) {
    callers = std::min(callers, most_buffers);
    if (callers > buffers && !(take_buffer ? map_buffers(callers) : has_room_for(callers))) {
      raise_error(PyExc_MemoryError, "no memory for OpenBLAS's buffers on %d thread(s)", callers);
    }
  }

  // From `hold` until `release`, OpenBLAS wakes none of its threads. The GIL guards the count.
  void hold() {
    if (!holders++) {
      own_threads = function_at<int()>(get_threads)();
      function_at<void(int)>(set_threads)(1);
    }
  }

  void release() {
    if (!--holders) function_at<void(int)>(set_threads)(own_threads);
  }

  // `out = a @ b`, where `out` overlaps neither. False for a long product, and unless gemm can take
  // them as they are.
  bool multiply(py::handle out, py::handle a, py::handle b) {
    std::optional<ArrayRef> target = find_array(out.ptr());
    if (!target || (target->kind != Float32 && target->kind != Float64)) return false;
    auto c = matrix(out, target->kind), left = matrix(a, target->kind),
         right = matrix(b, target->kind);
    if (!c || !left || !right || c->is_transposed || !target->writeable) return false;
    if (left->rows != c->rows || right->columns != c->columns || left->columns != right->rows) {
      return false;
    }
    double work = double(c->rows) * c->columns * left->columns;
    if (work > most_work * dispatcher.threads) return false;
    int threads = std::clamp<double>(work / least_work, 1, dispatcher.threads);
    target->kind == Float32 ? run<float>(*left, *right, *c, threads)
                            : run<double>(*left, *right, *c, threads);
    return true;
  }

 private:
  static constexpr i64 panel = 16;               // rows or columns, which threads do not divide
  static constexpr double least_work = 1 << 18;  // multiplications that are worth a thread
  static constexpr double most_work = 1u << 31;  // per thread; beyond it, waits do not matter
  static constexpr int most_buffers = 64;        // with more in use, OpenBLAS may print a warning
  static constexpr double most_tiled_work = 1 << 24;
  static constexpr i64 least_depth = 384, most_slabs = 64, most_slab_elements = 1 << 14;

  struct Matrix {
    char* data;
    i64 rows, columns, row_bytes, column_bytes, leading;
    bool is_transposed;

    // Share `k` of `count` of its rows, or else of its columns.
    Matrix share(bool of_rows, i64 k, i64 count) const {
      i64 panels = ((of_rows ? rows : columns) + panel - 1) / panel;
      return slice(of_rows, panels * k / count * panel, panels * (k + 1) / count * panel);
    }

    Matrix slice(bool of_rows, i64 begin, i64 end) const {
      Matrix part = *this;
      i64& extent = of_rows ? part.rows : part.columns;
      extent = std::min(end, extent) - begin;
      part.data += begin * (of_rows ? row_bytes : column_bytes);
      return part;
    }
  };

  static std::optional<Matrix> matrix(py::handle object, Kind kind) {
    std::optional<ArrayRef> x = find_array(object.ptr());
    if (!x || x->kind != kind || x->device != on_host || x->rank != 2) return {};
    i64 size = 1 << size_shift(kind);
    int unit = x->strides[1] == size ? 1 : 0;
    i64 leading = x->strides[1 - unit] / size;
    if (x->strides[unit] != size || leading < x->shape[unit]) return {};
    // A single row or column is work for gemv.
    if (std::min(x->shape[0], x->shape[1]) < 2) return {};
    if (std::max<i64>(leading, x->shape[1 - unit]) > INT_MAX) return {};
    return Matrix{x->data, x->shape[0], x->shape[1], x->strides[0], x->strides[1], leading, !unit};
  }

  bool map_buffers(int callers) {
    std::vector<void*> taken;
    taken.reserve(callers);
    while (int(taken.size()) < callers && (int(taken.size()) < buffers || can_map(buffer_bytes))) {
      taken.push_back(function_at<void*(int)>(take_buffer)(0));
    }
    buffers = taken.size();
    std::for_each(taken.begin(), taken.end(), function_at<void(void*)>(return_buffer));
    return buffers == callers;
  }

  // Without `take_buffer`, one product maps the first buffer. Threads map more only when they
  // happen to overlap, so every product must find room for those.
  bool has_room_for(int callers) {
    constexpr i64 side = 128, bytes = sizeof(float);  // a smaller product may use no buffer
    std::vector<float> zeros(buffers ? 0 : 2 * side * side);
    if (!can_map((callers - buffers) * buffer_bytes)) return false;
    if (!buffers) {
      char* data = reinterpret_cast<char*>(zeros.data());
      Matrix both{data, 2 * side, side, side * bytes, bytes, side, false};
      hold();
      gemm<float>(both.share(true, 0, 2), both.share(true, 0, 2), both.share(true, 1, 2));
      release();
      buffers = 1;
    }
    return true;
  }

  // A small result of long operands is the sum of slabs, so that no two threads read the same
  // memory. Their number follows the shape alone, since it changes the rounding.
  template <class T>
  void run(const Matrix& a, const Matrix& b, const Matrix& c, int threads) {
    i64 size = c.rows * c.columns, longer = std::max(c.rows, c.columns), slabs = 1;
    if (size <= most_slab_elements && a.columns >= 4 * longer) {
      while (slabs < most_slabs && 2 * slabs * least_depth <= a.columns) slabs *= 2;
    }
    std::unique_ptr<T[]> partial(new T[(slabs - 1) * size]);
    bool by_rows = c.rows >= c.columns;
    i64 cuts = std::clamp<i64>(threads / slabs, 1, (longer + panel - 1) / panel);
    auto multiply_piece = [&](i64 piece) {
      i64 slab = piece / cuts, cut = piece % cuts, bytes = sizeof(T);
      Matrix x = a.share(false, slab, slabs), y = b.share(true, slab, slabs), z = c;
      if (slab) {
        char* data = reinterpret_cast<char*>(&partial[(slab - 1) * size]);
        z = {data, c.rows, c.columns, c.columns * bytes, bytes, c.columns, false};
      }
      (by_rows ? x : y) = (by_rows ? x : y).share(by_rows, cut, cuts);
      in_tiles<T>(x, y, z.share(by_rows, cut, cuts));
    };
    if (threads > 1) threads = std::min<i64>(dispatcher.threads, slabs * cuts);
    start_threads(threads);
    reserve(threads);
    hold();
    {
      WithoutGil released;
      for_each_piece(threads, slabs * cuts, multiply_piece);
      for (i64 row = 0; row < (slabs - 1) * c.rows; ++row) {
        T* total = reinterpret_cast<T*>(c.data + row % c.rows * c.row_bytes);
        for (i64 k = 0; k < c.columns; ++k) total[k] += partial[row * c.columns + k];
      }
    }
    release();
  }

  // With AVX-512, OpenBLAS does up to a million multiplications without first copying the operands,
  // in registers of 6 rows by 4 vectors. While they fit the cache, that is up to a fifth quicker.
  template <class T>
  void in_tiles(const Matrix& a, const Matrix& b, const Matrix& c) const {
    i64 width = 256 / sizeof(T), height = 1'000'000 / (width * a.columns) / 6 * 6;
    bool is_cached = double(c.rows) * c.columns * a.columns <= most_tiled_work;
    if (!has_small_kernels || b.is_transposed || !is_cached || height < 24 || c.columns < width) {
      return gemm<T>(a, b, c);
    }
    for (i64 j = 0; j < c.columns; j += width) {
      for (i64 i = 0; i < c.rows; i += height) {
        gemm<T>(a.slice(true, i, i + height), b.slice(false, j, j + width),
                c.slice(true, i, i + height).slice(false, j, j + width));
      }
    }
  }

  template <class T>
  void gemm(const Matrix& a, const Matrix& b, const Matrix& c) const {
    Address routine = sizeof(T) == sizeof(float) ? sgemm : dgemm;
    auto with = [&](auto integer) {
      using I = decltype(integer);
      constexpr int row_major = 101, as_it_is = 111;
      function_at<void(int, int, int, I, I, I, T, void*, I, void*, I, T, void*, I)>(routine)(
          row_major, as_it_is + a.is_transposed, as_it_is + b.is_transposed, c.rows, c.columns,
          a.columns, 1, a.data, a.leading, b.data, b.leading, 0, c.data, c.leading);
    };
    has_wide_integers ? with(std::int64_t{}) : with(std::int32_t{});
  }
};

}  // namespace

void add_blas(py::module_& module) {
  py::class_<Blas>(module, "Blas")
      .def(py::init<Address, Address, Address, Address, Address, Address, size_t, bool, bool>())
      .def("reserve", &Blas::reserve)
      .def("__enter__", &Blas::hold)
      .def("__exit__", [](Blas& self, const py::args&) { self.release(); })
      .def("multiply", &Blas::multiply);
}

}  // namespace pkport::cpu
