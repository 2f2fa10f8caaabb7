// Whole computations in plain OpenMP. The molecular dynamics has the algorithm, the data layout
// and the constants of examples/molecular_dynamics.py.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

using std::int32_t;
using std::int64_t;

namespace {

constexpr double TIME_STEP = 0.005, CUTOFF = 2.5, SKIN = 0.3, REACH = CUTOFF + SKIN;

inline double nearest_image(double d, double box) {
  return d > 0.5 * box ? d - box : d < -0.5 * box ? d + box : d;
}

inline int wrapped(int cell, int side) {
  return cell < 0 ? cell + side : cell >= side ? cell - side : cell;
}

struct Simulation {
  int64_t atoms;
  double box;
  int side;
  int64_t width = 0, rebuilds = 0;
  std::vector<double> xs, vs, fs, xs_when_listed;
  std::vector<int32_t> population, starts, residents, cells, places, neighbours, counts;

  Simulation(int64_t n, double box)
      : atoms(n),
        box(box),
        side(static_cast<int>(box / REACH)),
        xs(3 * n),
        vs(3 * n),
        fs(3 * n),
        xs_when_listed(3 * n),
        population(side * side * side),
        starts(side * side * side + 1),
        residents(n),
        cells(n),
        places(n),
        counts(n) {}

  void step() {
    if (kick_and_drift() > (SKIN / 2) * (SKIN / 2)) {
      rebuild_lists();
      ++rebuilds;
    }
    sum_forces();
    kick();
  }

  void rebuild_lists() {
    sort_into_cells();
    const int64_t longest = list_neighbours();
    if (longest > width) {
      width = longest + longest / 4;
      neighbours.assign(atoms * width, 0);
      list_neighbours();
    }
  }

  double kick_and_drift() {
    double* __restrict x = xs.data();
    double* __restrict v = vs.data();
    const double* __restrict f = fs.data();
    const double* __restrict listed = xs_when_listed.data();
    const int64_t n = atoms;
    double farthest = 0.0;
#ifdef __clang__  // version 14 finds too small a maximum with `simd`
#pragma omp parallel for reduction(max : farthest)
#else
#pragma omp parallel for simd reduction(max : farthest)
#endif
    for (int64_t i = 0; i < n; ++i) {
      double moved = 0.0;
      for (int64_t k = 3 * i; k < 3 * i + 3; ++k) {
        v[k] += 0.5 * TIME_STEP * f[k];
        x[k] += TIME_STEP * v[k];
        moved += (x[k] - listed[k]) * (x[k] - listed[k]);
      }
      farthest = moved > farthest ? moved : farthest;
    }
    return farthest;
  }

  void kick() {
    double* __restrict v = vs.data();
    const double* __restrict f = fs.data();
    const int64_t n = atoms;
#pragma omp parallel for simd
    for (int64_t k = 0; k < 3 * n; ++k) v[k] += 0.5 * TIME_STEP * f[k];
  }

  void sum_forces() {
#pragma omp parallel for
    for (int64_t i = 0; i < atoms; ++i) {
      const double* __restrict x = xs.data();
      const int32_t* __restrict list = neighbours.data() + i * width;
      const double xi = x[3 * i], yi = x[3 * i + 1], zi = x[3 * i + 2], length = box;
      const int count = counts[i];
      double fx = 0.0, fy = 0.0, fz = 0.0;
#pragma omp simd reduction(+ : fx, fy, fz)
      for (int k = 0; k < count; ++k) {
        const int32_t j = 3 * list[k];
        const double dx = nearest_image(xi - x[j], length);
        const double dy = nearest_image(yi - x[j + 1], length);
        const double dz = nearest_image(zi - x[j + 2], length);
        const double r2 = dx * dx + dy * dy + dz * dz;
        if (r2 < CUTOFF * CUTOFF) {
          const double inverse2 = 1 / r2, inverse6 = inverse2 * inverse2 * inverse2;
          const double scale = 48 * inverse6 * (inverse6 - 0.5) * inverse2;
          fx += scale * dx;
          fy += scale * dy;
          fz += scale * dz;
        }
      }
      fs[3 * i] = fx;
      fs[3 * i + 1] = fy;
      fs[3 * i + 2] = fz;
    }
  }

  void sort_into_cells() {
    std::fill(population.begin(), population.end(), 0);
#pragma omp parallel for
    for (int64_t i = 0; i < atoms; ++i) {
      int cell = 0;
      for (int64_t k = 3 * i; k < 3 * i + 3; ++k) {
        const double x = xs[k] - box * std::floor(xs[k] / box);
        xs[k] = xs_when_listed[k] = x;
        cell = cell * side + std::min(static_cast<int>(x / box * side), side - 1);
      }
      int32_t place;
#pragma omp atomic capture
      place = population[cell]++;
      cells[i] = cell;
      places[i] = place;
    }
    for (size_t c = 0; c < population.size(); ++c) starts[c + 1] = starts[c] + population[c];
#pragma omp parallel for
    for (int64_t i = 0; i < atoms; ++i) residents[starts[cells[i]] + places[i]] = i;
  }

  int list_neighbours() {
    int longest = 0;
#pragma omp parallel for reduction(max : longest)
    for (int64_t i = 0; i < atoms; ++i) {
      const double* __restrict x = xs.data();
      int32_t* __restrict list = neighbours.data() + i * width;
      const double xi = x[3 * i], yi = x[3 * i + 1], zi = x[3 * i + 2], length = box;
      const int n = side, span = std::min(3, n);
      const int cx = cells[i] / (n * n), cy = cells[i] / n % n, cz = cells[i] % n;
      int count = 0;
      for (int a = cx - 1; a < cx - 1 + span; ++a) {
        for (int b = cy - 1; b < cy - 1 + span; ++b) {
          for (int c = cz - 1; c < cz - 1 + span; ++c) {
            const int cell = (wrapped(a, n) * n + wrapped(b, n)) * n + wrapped(c, n);
            for (int32_t k = starts[cell], end = starts[cell + 1]; k < end; ++k) {
              const int64_t j = residents[k];
              const double dx = nearest_image(xi - x[3 * j], length);
              const double dy = nearest_image(yi - x[3 * j + 1], length);
              const double dz = nearest_image(zi - x[3 * j + 2], length);
              if (dx * dx + dy * dy + dz * dz < REACH * REACH && j != i) {
                if (count < width) list[count] = j;
                ++count;
              }
            }
          }
        }
      }
      counts[i] = count;
      longest = std::max(longest, count);
    }
    return longest;
  }
};

}  // namespace

extern "C" {

void* md_create(int64_t atoms, double box) { return new Simulation(atoms, box); }

void md_destroy(void* handle) { delete static_cast<Simulation*>(handle); }

void md_start_from(void* handle, const double* positions, const double* velocities) {
  auto& simulation = *static_cast<Simulation*>(handle);
  std::copy_n(positions, simulation.xs.size(), simulation.xs.begin());
  std::copy_n(velocities, simulation.vs.size(), simulation.vs.begin());
  simulation.rebuild_lists();
  simulation.rebuilds = 0;
  simulation.sum_forces();
}

void md_advance(void* handle, int64_t steps) {
  for (int64_t k = 0; k < steps; ++k) static_cast<Simulation*>(handle)->step();
}

// Returns the number of rebuilds.
int64_t md_read(void* handle, double* positions, double* velocities) {
  const auto& simulation = *static_cast<Simulation*>(handle);
  std::copy(simulation.xs.begin(), simulation.xs.end(), positions);
  std::copy(simulation.vs.begin(), simulation.vs.end(), velocities);
  return simulation.rebuilds;
}

double bilinear_form(int64_t rows, int64_t columns, const double* __restrict y,
                     const double* __restrict a, const double* __restrict x) {
  double total = 0.0;
#pragma omp parallel for reduction(+ : total)
  for (int64_t i = 0; i < rows; ++i) {
    double row = 0.0;
#pragma omp simd reduction(+ : row)
    for (int64_t j = 0; j < columns; ++j) row += a[i * columns + j] * x[j];
    total += y[i] * row;
  }
  return total;
}

}  // extern "C"
