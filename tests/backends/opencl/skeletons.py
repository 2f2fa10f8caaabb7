"""Runs the skeletons that are named on the command line, and checks their answers.

An argument `FILE:N` first deletes the Nth barrier of that template.
"""

import re
import sys

import numpy as np

import pkport as pk
from pkport.backends.opencl.dialect import OPENCL_DIALECT

VALUES = np.random.default_rng(0).integers(0, 9, 9001)


@pk.workunit
def double(i, y, x):
    y[i] = 2 * x[i]


@pk.workunit
def smooth(i, j, y, x):
    y[i, j] = x[i - 1, j] + x[i, j + 1]


def grid():
    pk.parallel_for(len(VALUES), double, y=(y := np.empty_like(VALUES)), x=VALUES)
    assert (y == 2 * VALUES).all()
    x, y = VALUES[:2700].reshape(9, 300), np.zeros((9, 300), int)
    pk.parallel_for(pk.MDRangePolicy([1, 0], [9, 299]), smooth, y=y, x=x)
    assert (y[1:, :-1] == x[:-1, :-1] + x[1:, 1:]).all()


@pk.workunit
def total(i, acc, x):
    acc += x[i]


def reduce():
    assert pk.parallel_reduce(len(VALUES), total, x=VALUES) == VALUES.sum()


@pk.workunit
def running(i, acc, final, y, x):
    acc += x[i]
    if final:
        y[i] = acc


def scan():
    found = pk.parallel_scan(len(VALUES), running, y=(y := np.empty_like(VALUES)), x=VALUES)
    assert found == VALUES.sum() and (y == VALUES.cumsum()).all()


@pk.workunit
def count(i, counts, keys):
    pk.atomic_increment(counts, [keys[i]])


def bins():
    pk.parallel_for(len(VALUES), count, counts=(counts := np.zeros(9, int)), keys=VALUES)
    assert (counts == np.bincount(VALUES)).all()


@pk.workunit
def rows(team, acc, y, x):
    row, rank = team.league_rank(), team.team_rank()
    ring = pk.ScratchView1D[int](team.team_scratch(0), team.team_size())
    ring[rank] = x[row, rank]
    team.team_barrier()

    def add_lane(j, part):
        part += x[row, j]

    def add_thread(k, part):
        part += ring[k]

    whole = pk.parallel_reduce(pk.ThreadVectorRange(team, x.shape[1]), add_lane)
    first = pk.parallel_reduce(pk.TeamThreadRange(team, team.team_size()), add_thread)
    y[row, rank] = ring[rank - 1] + whole
    acc += first


def team():
    x, y = VALUES[:120].reshape(3, 40), np.zeros((3, 20), int)
    policy = pk.TeamPolicy(3, 20, 4).set_scratch_size(0, pk.PerTeam(8 * 20))
    assert pk.parallel_reduce(policy, rows, y=y, x=x) == 20 * x[:, :20].sum()
    assert (y == np.roll(x[:, :20], 1, axis=1) + x.sum(axis=1, keepdims=True)).all()


def delete_barrier(template, number):
    loader = OPENCL_DIALECT._environment.loader
    get_source, seen = loader.get_source, iter(range(99))

    def edited(environment, name):
        text, *rest = get_source(environment, name)
        if name == template:
            text = re.sub(r"pk_barrier\(\);", lambda old: old[0] * (next(seen) != number), text)
        return text, *rest

    loader.get_source, OPENCL_DIALECT._environment.bytecode_cache = edited, None


for argument in sys.argv[1:]:
    if ":" in argument:
        delete_barrier(argument.split(":")[0], int(argument.split(":")[1]))
    else:
        globals()[argument]()
        print(argument)
