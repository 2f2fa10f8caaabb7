"""A matrix product in tiles, which each team of threads stages in its scratch memory.

A team computes one tile of the product, an element to a thread. On a GPU a team is a block and its
scratch is shared memory, so an element fetched once serves a whole row or column of the tile. The
same code gives the same answer on a CPU, where `numpy.matmul` is the faster way.
"""

import argparse
import math

import numpy as np

import pkport as pk


@pk.workunit
def multiply_tile(team, c, a, b, tile: pk.Const[int]):
    """`tile` is a constant of the compiled kernel, so the inner loop has a known length."""
    rows, depth, columns = a.shape[0], a.shape[1], b.shape[1]
    tile_row, tile_column = divmod(team.league_rank(), (columns + tile - 1) // tile)
    row, column = divmod(team.team_rank(), tile)
    i, j = tile_row * tile + row, tile_column * tile + column

    a_tile = pk.ScratchView2D[float](team.team_scratch(0), tile, tile)
    b_tile = pk.ScratchView2D[float](team.team_scratch(0), tile, tile)

    total = 0.0
    for start in range(0, depth, tile):
        # Threads beyond the matrices' edges load zeros: all must reach the barriers.
        a_tile[row, column] = a[i, start + column] if i < rows and start + column < depth else 0.0
        b_tile[row, column] = b[start + row, j] if start + row < depth and j < columns else 0.0
        team.team_barrier()  # the tiles are full
        for k in range(tile):
            total += a_tile[row, k] * b_tile[k, column]
        team.team_barrier()  # everyone has finished with them

    if i < rows and j < columns:
        c[i, j] = total


def matmul(a, b, tile):
    rows, columns = len(a), b.shape[1]
    c = pk.View([rows, columns], layout=pk.LayoutRight)
    teams = math.ceil(rows / tile) * math.ceil(columns / tile)
    scratch = 2 * pk.ScratchView2D[float].shmem_size(tile, tile)
    policy = pk.TeamPolicy(teams, tile * tile).set_scratch_size(0, pk.PerTeam(scratch))
    pk.parallel_for(policy, multiply_tile, c=c, a=a, b=b, tile=tile)
    return c.to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shape",
        type=int,
        nargs=3,
        default=[500, 300, 400],
        metavar=("M", "K", "N"),
        help="multiply an M by K matrix and a K by N one",
    )
    parser.add_argument("--tile", type=int, default=16, help="elements along a tile's edge")
    options = parser.parse_args()
    if min(options.shape) < 1:
        parser.error("each extent must be at least 1")
    if not 1 <= options.tile <= 32:
        parser.error("a team has at most 1,024 threads, so a tile's edge is from 1 to 32")

    m, k, n = options.shape
    rng = np.random.default_rng(0)
    a, b = rng.random((m, k)), rng.random((k, n))

    error = np.abs(matmul(a, b, options.tile) / (a @ b) - 1).max()
    print(f"({m} x {k}) @ ({k} x {n}), largest relative difference from NumPy: {error:.1e}")
    assert error < 1e-12


if __name__ == "__main__":
    main()
