// Plain OpenMP loops: restrict pointers and simd reductions, but no intrinsics or hand tiling.
// Built without OpenMP, they are the serial contender.

#ifdef _OPENMP
#include <omp.h>
#endif

#include <cmath>
#include <cstdint>
#include <vector>

using std::int32_t;
using std::int64_t;

static double normal_cdf(double x) { return 0.5 + 0.5 * std::erf(x * std::sqrt(0.5)); }

extern "C" {

#ifdef _OPENMP
void set_threads(int64_t threads) { omp_set_num_threads(threads); }
#endif

void triad(int64_t n, double* __restrict a, const double* __restrict b, const double* __restrict c,
           double scalar) {
#pragma omp parallel for simd
  for (int64_t i = 0; i < n; ++i) a[i] = b[i] + scalar * c[i];
}

double dot(int64_t n, const double* __restrict x, const double* __restrict y) {
  double total = 0.0;
#pragma omp parallel for simd reduction(+ : total)
  for (int64_t i = 0; i < n; ++i) total += x[i] * y[i];
  return total;
}

void stencil(int64_t rows, int64_t columns, double* __restrict out, const double* __restrict u) {
#pragma omp parallel for
  for (int64_t i = 1; i < rows - 1; ++i) {
#pragma omp simd
    for (int64_t j = 1; j < columns - 1; ++j) {
      const int64_t k = i * columns + j;
      out[k] = 0.25 * (u[k - columns] + u[k + columns] + u[k - 1] + u[k + 1]);
    }
  }
}

void spmv(int64_t rows, double* __restrict y, const int32_t* __restrict indptr,
          const int32_t* __restrict indices, const double* __restrict data,
          const double* __restrict x) {
#pragma omp parallel for
  for (int64_t i = 0; i < rows; ++i) {
    double total = 0.0;
    // No simd reduction here: on rows this short, gathers measured slower than scalar loads.
    for (int32_t k = indptr[i]; k < indptr[i + 1]; ++k) total += data[k] * x[indices[k]];
    y[i] = total;
  }
}

// glibc declares its vector log, exp and erf only under -ffast-math, so these calls are scalar.
void black_scholes(int64_t n, double* __restrict call, double* __restrict put,
                   const double* __restrict spot, const double* __restrict strike,
                   const double* __restrict years, double rate, double volatility) {
#pragma omp parallel for simd
  for (int64_t i = 0; i < n; ++i) {
    const double deviation = volatility * std::sqrt(years[i]);
    const double drift = (rate + 0.5 * volatility * volatility) * years[i];
    const double d1 = (std::log(spot[i] / strike[i]) + drift) / deviation;
    const double discounted = strike[i] * std::exp(-rate * years[i]);
    const double price = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - deviation);
    call[i] = price;
    put[i] = price - spot[i] + discounted;
  }
}

void nbody(int64_t n, double* __restrict ax, double* __restrict ay, double* __restrict az,
           const double* __restrict x, const double* __restrict y, const double* __restrict z,
           const double* __restrict mass, double softening) {
#pragma omp parallel for
  for (int64_t i = 0; i < n; ++i) {
    const double xi = x[i], yi = y[i], zi = z[i];
    double sum_x = 0.0, sum_y = 0.0, sum_z = 0.0;
#pragma omp simd reduction(+ : sum_x, sum_y, sum_z)
    for (int64_t j = 0; j < n; ++j) {
      const double dx = x[j] - xi, dy = y[j] - yi, dz = z[j] - zi;
      const double squared = dx * dx + dy * dy + dz * dz + softening;
      const double weight = mass[j] / (squared * std::sqrt(squared));
      sum_x += weight * dx;
      sum_y += weight * dy;
      sum_z += weight * dz;
    }
    ax[i] = sum_x;
    ay[i] = sum_y;
    az[i] = sum_z;
  }
}

// The problem is the atomic histogram. Private bins are far faster, as Numba's time shows.
void histogram(int64_t bins, int64_t n, int64_t* __restrict counts,
               const double* __restrict samples) {
  for (int64_t k = 0; k < bins; ++k) counts[k] = 0;
#pragma omp parallel for
  for (int64_t i = 0; i < n; ++i) {
    const auto k = static_cast<int64_t>(samples[i] * bins);
#pragma omp atomic
    counts[k] += 1;
  }
}

void prefix_sum(int64_t n, int64_t* __restrict out, const int64_t* __restrict x) {
#ifndef _OPENMP
  int64_t running = 0;
  for (int64_t i = 0; i < n; ++i) out[i] = running += x[i];
#else
  std::vector<int64_t> totals(omp_get_max_threads());
#pragma omp parallel
  {
    const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
    const int64_t begin = n * thread / threads, end = n * (thread + 1) / threads;
    int64_t total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = begin; i < end; ++i) total += x[i];
    totals[thread] = total;
#pragma omp barrier
    int64_t running = 0;
    for (int earlier = 0; earlier < thread; ++earlier) running += totals[earlier];
#pragma omp simd reduction(inscan, + : running)
    for (int64_t i = begin; i < end; ++i) {
      running += x[i];
#pragma omp scan inclusive(running)
      out[i] = running;
    }
  }
#endif
}

void mandelbrot(int64_t rows, int64_t columns, int32_t* __restrict counts, double left,
                double bottom, double step, int64_t limit) {
#pragma omp parallel for schedule(dynamic)
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const double cx = left + j * step, cy = bottom + i * step;
      double x = 0.0, y = 0.0;
      int32_t count = 0;
      while (count < limit && x * x + y * y <= 4.0) {
        const double next_x = x * x - y * y + cx;
        y = 2.0 * x * y + cy;
        x = next_x;
        ++count;
      }
      counts[i * columns + j] = count;
    }
  }
}

void transpose(int64_t rows, int64_t columns, double* __restrict out, const double* __restrict a) {
#pragma omp parallel for
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) out[i * columns + j] = a[j * rows + i];
  }
}

}  // extern "C"
