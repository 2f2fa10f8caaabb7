// Plain CUDA C++: each kernel in its textbook form, with no library and no tuning for one card.
// with_cuda.py chooses the grids.

using i64 = long long;

constexpr int kThreads = 256, kWarp = 32, kWarps = kThreads / kWarp;
constexpr int kRowLanes = 4, kScanRounds = 4, kTile = 32, kTileRows = kThreads / kTile;
constexpr unsigned kAllLanes = 0xffffffff;

__device__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Every thread gets the sum. A kernel may call this once.
template <class T>
__device__ T block_sum(T value) {
  __shared__ T of_warp[kWarps];
  for (int step = kWarp / 2; step; step /= 2) value += __shfl_down_sync(kAllLanes, value, step);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  T total = 0;
  for (int warp = 0; warp < kWarps; ++warp) total += of_warp[warp];
  return total;
}

__device__ double normal_cdf(double x) { return 0.5 + 0.5 * erf(x * 0.70710678118654752440); }

extern "C" {

__global__ void triad(int n, double* __restrict__ a, const double* __restrict__ b,
                      const double* __restrict__ c, double scalar) {
  const int i = thread_index();
  if (i < n) a[i] = b[i] + scalar * c[i];
}

__global__ void dot_blocks(int n, double* __restrict__ totals, const double* __restrict__ x,
                           const double* __restrict__ y) {
  double total = 0.0;
#pragma unroll 4
  for (int i = thread_index(); i < n; i += gridDim.x * kThreads) total += x[i] * y[i];
  total = block_sum(total);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

__global__ void dot_finish(int n, double* __restrict__ result, const double* __restrict__ totals) {
  double total = 0.0;
  for (int i = threadIdx.x; i < n; i += kThreads) total += totals[i];
  total = block_sum(total);
  if (threadIdx.x == 0) *result = total;
}

// The grid covers the border too, so that warps start on aligned addresses.
__global__ void stencil(int rows, int columns, double* __restrict__ out,
                        const double* __restrict__ u) {
  const int i = blockIdx.y * blockDim.y + threadIdx.y, j = thread_index();
  if (i < 1 || i >= rows - 1 || j < 1 || j >= columns - 1) return;
  const int k = i * columns + j;
  out[k] = 0.25 * (u[k - columns] + u[k + columns] + u[k - 1] + u[k + 1]);
}

// A few lanes share each row, so that their loads are coalesced.
__global__ void spmv(int rows, double* __restrict__ y, const int* __restrict__ indptr,
                     const int* __restrict__ indices, const double* __restrict__ data,
                     const double* __restrict__ x) {
  const int i = thread_index() / kRowLanes, lane = threadIdx.x % kRowLanes;
  double total = 0.0;
  if (i < rows) {
    const int end = indptr[i + 1];
    for (int k = indptr[i] + lane; k < end; k += kRowLanes) total += data[k] * x[indices[k]];
  }
  for (int step = kRowLanes / 2; step; step /= 2) {
    total += __shfl_down_sync(kAllLanes, total, step, kRowLanes);
  }
  if (i < rows && lane == 0) y[i] = total;
}

__global__ void black_scholes(int n, double* __restrict__ call, double* __restrict__ put,
                              const double* __restrict__ spot, const double* __restrict__ strike,
                              const double* __restrict__ years, double rate, double volatility) {
  const int i = thread_index();
  if (i >= n) return;
  const double deviation = volatility * sqrt(years[i]);
  const double drift = (rate + 0.5 * volatility * volatility) * years[i];
  const double d1 = (log(spot[i] / strike[i]) + drift) / deviation;
  const double discounted = strike[i] * exp(-rate * years[i]);
  const double price = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - deviation);
  call[i] = price;
  put[i] = price - spot[i] + discounted;
}

// A warp reads each body at one address, which the cache broadcasts.
__global__ void nbody(int n, double* __restrict__ ax, double* __restrict__ ay,
                      double* __restrict__ az, const double* __restrict__ x,
                      const double* __restrict__ y, const double* __restrict__ z,
                      const double* __restrict__ mass, double softening) {
  const int i = thread_index();
  if (i >= n) return;
  const double xi = x[i], yi = y[i], zi = z[i];
  double sum_x = 0.0, sum_y = 0.0, sum_z = 0.0;
#pragma unroll 4
  for (int j = 0; j < n; ++j) {
    const double dx = x[j] - xi, dy = y[j] - yi, dz = z[j] - zi;
    const double inverse = rsqrt(dx * dx + dy * dy + dz * dz + softening);
    const double weight = mass[j] * inverse * inverse * inverse;
    sum_x += weight * dx;
    sum_y += weight * dy;
    sum_z += weight * dz;
  }
  ax[i] = sum_x;
  ay[i] = sum_y;
  az[i] = sum_z;
}

// Each block counts in shared memory, and adds its bins to the zeroed result at the end.
__global__ void histogram(int bins, int n, unsigned long long* __restrict__ counts,
                          const double* __restrict__ samples) {
  extern __shared__ unsigned own[];
  for (int k = threadIdx.x; k < bins; k += kThreads) own[k] = 0;
  __syncthreads();
#pragma unroll 4
  for (int i = thread_index(); i < n; i += gridDim.x * kThreads) {
    atomicAdd(&own[static_cast<int>(samples[i] * bins)], 1u);
  }
  __syncthreads();
  for (int k = threadIdx.x; k < bins; k += kThreads) atomicAdd(&counts[k], own[k]);
}

// The scan has two passes. In the first, each block sums its own share of the items.
__global__ void sum_shares(int n, int share, i64* __restrict__ totals, const i64* __restrict__ x) {
  const int begin = blockIdx.x * share, end = min(begin + share, n);
  i64 total = 0;
#pragma unroll 4
  for (int i = begin + threadIdx.x; i < end; i += kThreads) total += x[i];
  total = block_sum(total);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// In the second, it scans that share tile by tile, starting from the sum of the earlier shares.
__global__ void scan_shares(int n, int share, i64* __restrict__ out, const i64* __restrict__ totals,
                            const i64* __restrict__ x) {
  __shared__ i64 of_warp[kWarps];
  const int begin = blockIdx.x * share, end = min(begin + share, n);
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  i64 carried = 0;
  for (int block = threadIdx.x; block < blockIdx.x; block += kThreads) carried += totals[block];
  carried = block_sum(carried);

  for (int tile = begin; tile < end; tile += kThreads * kScanRounds) {
    const int first = tile + warp * kWarp * kScanRounds + lane;
    i64 values[kScanRounds], running = 0;
#pragma unroll
    for (int k = 0; k < kScanRounds; ++k) {
      values[k] = first + k * kWarp < end ? x[first + k * kWarp] : 0;
    }
#pragma unroll
    for (int k = 0; k < kScanRounds; ++k) {
      for (int step = 1; step < kWarp; step *= 2) {
        const i64 below = __shfl_up_sync(kAllLanes, values[k], step);
        if (lane >= step) values[k] += below;
      }
      values[k] += running;
      running = __shfl_sync(kAllLanes, values[k], kWarp - 1);
    }
    if (lane == 0) of_warp[warp] = running;
    __syncthreads();
    i64 before = 0;
    for (int other = 0; other < kWarps; ++other) {
      if (other == warp) before = carried;
      carried += of_warp[other];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kScanRounds; ++k) {
      if (first + k * kWarp < end) out[first + k * kWarp] = before + values[k];
    }
  }
}

__global__ void mandelbrot(int rows, int columns, int* __restrict__ counts, double left,
                           double bottom, double step, int limit) {
  const int i = blockIdx.y * blockDim.y + threadIdx.y, j = thread_index();
  if (i >= rows || j >= columns) return;
  const double cx = left + j * step, cy = bottom + i * step;
  double x = 0.0, y = 0.0;
  int count = 0;
  while (count < limit && x * x + y * y <= 4.0) {
    const double next_x = x * x - y * y + cx;
    y = 2.0 * x * y + cy;
    x = next_x;
    ++count;
  }
  counts[i * columns + j] = count;
}

// A tile goes through shared memory, so that both sides are coalesced. Padding spreads its banks.
__global__ void transpose(int rows, int columns, double* __restrict__ out,
                          const double* __restrict__ a) {
  __shared__ double tile[kTile][kTile + 1];
  const int top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int x = threadIdx.x;
#pragma unroll
  for (int k = 0; k < kTile; k += kTileRows) {
    const int y = threadIdx.y + k;
    if (left + y < columns && top + x < rows) tile[y][x] = a[(left + y) * rows + top + x];
  }
  __syncthreads();
#pragma unroll
  for (int k = 0; k < kTile; k += kTileRows) {
    const int y = threadIdx.y + k;
    if (top + y < rows && left + x < columns) out[(top + y) * columns + left + x] = tile[x][y];
  }
}

}  // extern "C"
