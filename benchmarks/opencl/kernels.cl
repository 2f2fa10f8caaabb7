// The ten kernels in OpenCL C, written for a CPU's driver: one item for each work-item where it can
// vectorise across them, and long runs of neighbouring items where they share a total.

#define IN const __global
#define OUT __global

// This work-item's run of `n` items.
#define OWN_RUN(n)                                                  \
  const long share = (n + get_global_size(0) - 1) / get_global_size(0); \
  const long begin = min(n, (long)get_global_id(0) * share), end = min(n, begin + share)

__kernel void add(OUT double* a, IN double* b, IN double* c) {
  const long i = get_global_id(0);
  a[i] = b[i] + c[i];
}

__kernel void triad(long n, OUT double* restrict a, IN double* restrict b, IN double* restrict c, double scalar) {
  const long i = get_global_id(0);
  if (i < n) a[i] = b[i] + scalar * c[i];
}

__kernel void dot_parts(long n, OUT double* totals, IN double* x, IN double* y) {
  OWN_RUN(n);
  double8 sums = 0;
  long i = begin;
  for (; i + 8 <= end; i += 8) sums += vload8(0, x + i) * vload8(0, y + i);
  double total = dot(sums.lo + sums.hi, (double4)1);
  for (; i < end; ++i) total += x[i] * y[i];
  totals[get_global_id(0)] = total;
}

__kernel void stencil(long columns, long rows, OUT double* restrict out, IN double* restrict u) {
  const long j = get_global_id(0), i = get_global_id(1), at = i * columns + j;
  if (i < 1 || j < 1 || i >= rows - 1 || j >= columns - 1) return;
  out[at] = 0.25 * (u[at - columns] + u[at + columns] + u[at - 1] + u[at + 1]);
}

__kernel void spmv(long n, OUT double* restrict y, IN int* indptr, IN int* indices, IN double* data, IN double* x) {
  const long i = get_global_id(0);
  if (i >= n) return;
  double total = 0;
  for (int k = indptr[i]; k < indptr[i + 1]; ++k) total += data[k] * x[indices[k]];
  y[i] = total;
}

static double normal_cdf(double x) { return 0.5 + 0.5 * erf(x * M_SQRT1_2); }

__kernel void black_scholes(long n, OUT double* restrict call, OUT double* restrict put, IN double* spot,
                            IN double* strike, IN double* years, double rate, double volatility) {
  const long i = get_global_id(0);
  if (i >= n) return;
  const double deviation = volatility * sqrt(years[i]);
  const double d1 = (log(spot[i] / strike[i]) + (rate + 0.5 * volatility * volatility) * years[i]) / deviation;
  const double discounted = strike[i] * exp(-rate * years[i]);
  const double price = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - deviation);
  call[i] = price;
  put[i] = price - spot[i] + discounted;
}

__kernel void nbody(long n, OUT double* ax, OUT double* ay, OUT double* az, IN double* x, IN double* y,
                    IN double* z, IN double* mass, double softening) {
  const long i = get_global_id(0);
  if (i >= n) return;
  double sum_x = 0, sum_y = 0, sum_z = 0;
  for (long j = 0; j < n; ++j) {
    const double dx = x[j] - x[i], dy = y[j] - y[i], dz = z[j] - z[i];
    const double squared = dx * dx + dy * dy + dz * dz + softening;
    const double weight = mass[j] / (squared * sqrt(squared));
    sum_x += weight * dx;
    sum_y += weight * dy;
    sum_z += weight * dz;
  }
  ax[i] = sum_x;
  ay[i] = sum_y;
  az[i] = sum_z;
}

#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define BINS 1024

__kernel void histogram(long n, OUT long* counts, IN double* samples) {
  OWN_RUN(n);
  int own[BINS] = {0};
  for (long i = begin; i < end; ++i) ++own[(int)(samples[i] * BINS)];
  for (int k = 0; k < BINS; ++k) atom_add(counts + k, (long)own[k]);
}

__kernel void sum_parts(long n, OUT long* totals, IN long* x) {
  OWN_RUN(n);
  long total = 0;
  for (long i = begin; i < end; ++i) total += x[i];
  totals[get_global_id(0)] = total;
}

__kernel void scan_parts(long n, OUT long* restrict out, IN long* totals, IN long* restrict x) {
  OWN_RUN(n);
  long total = 0;
  for (int k = 0; k < get_global_id(0); ++k) total += totals[k];
  for (long i = begin; i < end; ++i) out[i] = total += x[i];
}

__kernel void mandelbrot(long columns, long rows, OUT int* counts, double left, double bottom, double step,
                         long limit) {
  const long j = get_global_id(0), i = get_global_id(1);
  if (i >= rows || j >= columns) return;
  const double cx = left + j * step, cy = bottom + i * step;
  double x = 0, y = 0;
  int count = 0;
  for (; count < limit && x * x + y * y <= 4; ++count) {
    const double next_x = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = next_x;
  }
  counts[i * columns + j] = count;
}

__kernel void transpose(long columns, long rows, OUT double* restrict out, IN double* restrict a) {
  const long j = get_global_id(0), i = get_global_id(1);
  if (i < rows && j < columns) out[i * columns + j] = a[j * rows + i];
}
