"""Computes 2 + 3 four times, each time one layer higher. docs/layers.md describes the layers."""

import argparse

import numpy as np

import pkport as pk
from pkport.lowlevel import ir, runtime

CPP = 'extern "C" void add(int* out, const int* a, const int* b) { *out = *a + *b; }'
SOURCES = {
    pk.Cuda: CPP.replace("void", "__global__ void"),
    pk.OpenCL: "kernel void add(global int* out, global int* a, global int* b) { *out = *a + *b; }",
}


def in_the_runtime(space: pk.ExecutionSpace) -> int:
    out, a, b = (runtime.Buffer(4, space) for _ in range(3))
    a.copy_in(np.int32(2))
    b.copy_in(np.int32(3))
    print(source := SOURCES.get(space, CPP))
    add = runtime.Function(source, "add", space)
    add(out, a, b)
    return out.read(pk.int32).item()


@ir.kernel
def add(i, out, a, b):
    x, y = ir.Var("x", a.dtype), ir.Var("y", b.dtype)
    yield ir.Load(x, a, (i,))
    yield ir.Load(y, b, (i,))
    yield ir.Store(out, (i,), ir.call("add", x, y))


def in_the_ir(space: pk.ExecutionSpace) -> int:
    out, a, b = (pk.asarray([number], device=space) for number in (0, 2, 3))
    launch = pk.prepare(pk.parallel_for, pk.RangePolicy(space, 0, 1), add, out=out, a=a, b=b)
    print(launch.loop_tree())
    print(launch.source())
    launch()
    return out.item()


def in_a_graph(space: pk.ExecutionSpace) -> int:
    a, b = (pk.asarray([number], device=space) for number in (2, 3))
    graph = pk.Graph()
    with graph:
        out = pk.add(a, b)
    print(graph.schedule())
    with graph.launch() as running:
        running.run()
        return out.item()


def on_tensors(space: pk.ExecutionSpace) -> float:
    a = pk.Tensor([2.0], requires_grad=True, device=space)
    out = a + pk.Tensor([3.0], device=space)
    print(out.schedule())
    out.backward()
    print(f"its gradient with respect to the 2 is {a.grad.item():g}")
    return out.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    spaces = "OpenMP", "Serial", "Cuda", "OpenCL"
    parser.add_argument("--space", choices=spaces, help="where to run")
    if name := parser.parse_args().space:
        pk.set_default_space(pk.ExecutionSpace[name])
    layers = {
        "The runtime": in_the_runtime,
        "The IR": in_the_ir,
        "The lazy graph": in_a_graph,
        "Tensor": on_tensors,
    }
    for title, compute in layers.items():
        print(f"== {title}")
        total = compute(pk.get_default_space())
        print(f"2 + 3 = {total:g}\n")
        assert total == 5


if __name__ == "__main__":
    main()
