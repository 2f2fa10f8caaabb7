"""Breadth-first search of a random graph, one level to a launch.

Each vertex of the frontier tries to claim its neighbours. An atomic compare-and-exchange lets only
one claim succeed, so every vertex joins the next frontier once.
"""

import argparse
from collections import deque

import numpy as np

import pkport as pk

UNREACHED = -1


@pk.workunit
def expand(k, distance, frontier, next_frontier, found, starts, targets, level):
    vertex = frontier[k]
    for neighbour in targets[starts[vertex] : starts[vertex + 1]]:
        if pk.atomic_compare_exchange(distance, [neighbour], UNREACHED, level) == UNREACHED:
            next_frontier[pk.atomic_fetch_add(found, [0], 1)] = neighbour


def on_default_space(array):
    view = pk.View(array.shape, array.dtype)
    view.from_numpy(array)
    return view


def search(starts, targets, source):
    """The fewest edges from `source` to each vertex, or UNREACHED."""
    n = len(starts) - 1
    graph = {"starts": on_default_space(starts), "targets": on_default_space(targets)}
    distance, frontier, next_frontier = (pk.View([n], pk.int64) for _ in range(3))
    found = pk.View([1], pk.int64)

    distance.fill(UNREACHED)
    distance[source], frontier[0] = 0, source
    size, level = 1, 0
    while size:
        level += 1
        found.fill(0)
        pk.parallel_for(
            size,
            expand,
            distance=distance,
            frontier=frontier,
            next_frontier=next_frontier,
            found=found,
            level=level,
            **graph,
        )
        frontier, next_frontier, size = next_frontier, frontier, int(found[0])
    return distance.to_numpy()


def search_in_python(starts, targets, source):
    distance = [UNREACHED] * (len(starts) - 1)
    distance[source] = 0
    queue = deque([source])
    while queue:
        vertex = queue.popleft()
        for neighbour in targets[starts[vertex] : starts[vertex + 1]].tolist():
            if distance[neighbour] == UNREACHED:
                distance[neighbour] = distance[vertex] + 1
                queue.append(neighbour)
    return distance


def random_graph(vertices, degree):
    """An undirected graph. The neighbours of v are targets[starts[v]:starts[v + 1]]."""
    a, b = np.random.default_rng(0).integers(vertices, size=(2, vertices * degree // 2))
    sources, targets = np.concatenate([a, b]), np.concatenate([b, a])
    starts = np.cumulative_sum(np.bincount(sources, minlength=vertices), include_initial=True)
    return starts, targets[np.argsort(sources)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vertices", type=int, default=300_000)
    parser.add_argument("--degree", type=int, default=4, help="mean neighbours of a vertex")
    options = parser.parse_args()
    if options.vertices < 1 or options.degree < 0:
        parser.error("a graph needs at least one vertex, and a degree of at least 0")

    starts, targets = random_graph(options.vertices, options.degree)
    source = int(np.diff(starts).argmax())  # the best-connected vertex
    distance = search(starts, targets, source)

    levels = np.bincount(distance[distance != UNREACHED])
    print(f"vertices at each distance: {levels.tolist()}")
    print(f"of {options.vertices} vertices, the search reached {levels.sum()}")
    assert distance.tolist() == search_in_python(starts, targets, source)


if __name__ == "__main__":
    main()
