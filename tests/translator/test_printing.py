"""`print`, `pk.printf` and f-strings."""

import numpy as np

import pkport as pk


def test_print_shows_what_python_shows(space, capsys):
    @pk.workunit
    def show(i, x, z, n, name):
        print(i, x[i], z[i], n, n / 3, n > 2, x[i] > 0, 1e-320, 2**70, None, name)
        print((i, x[i], "a"), (n,), (), sep=" | ", end="!\n")
        print()
        print(f"{i:03d} {x[i]:8.3f} {x[i]} {x[i]!r} {n=} {name:>6} {name!r} {{}} {n:#x}")
        print("%d of %5.1f%%" % (i, x[i]), "n is " + str(n), np.uint64(2**64 - 1))  # noqa: UP031
        print('quotes " \\ %s {0} */ ??/ α \0')

    arguments = {"x": np.float32([0.1]), "z": np.complex64([1 - 2j]), "n": 10, "name": "heat"}
    show(0, **arguments)
    expected = capsys.readouterr().out
    pk.parallel_for(1, show, **arguments)
    pk.fence()
    assert capsys.readouterr().out == expected


def test_printf_takes_c_formats(space, capsys):
    @pk.workunit
    def show(i, x):
        pk.printf("%d %i %ld %llu|%f %lf %.2f %2.f|", i, -3, 2**40, 7, x[i], x[i], x[i], x[i])
        printf("%5d|%-4d|%x|%e|%g|%s|%c|100%%\n", 42, 1, 255, x[i], x[i], "text", 65 + i)

    pk.parallel_for(1, show, x=np.array([1.25]))
    pk.fence()
    assert capsys.readouterr().out == (
        "0 -3 1099511627776 7|1.250000 1.250000 1.25  1|"
        "   42|1   |ff|1.250000e+00|1.25|text|A|100%\n"
    )


def test_each_item_prints_whole_lines_once(space, capsys):
    @pk.workunit
    def show(i):
        if i % 2:
            print("item", i)

    pk.parallel_for(43, show)
    pk.fence()
    lines = capsys.readouterr().out.splitlines()
    assert sorted(lines) == sorted(f"item {i}" for i in range(1, 43, 2))
