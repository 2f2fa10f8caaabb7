import builtins
import types

import pytest

import pkport as pk


def test_all_lists_each_public_name_that_hides_no_builtin():
    public = {name for name, each in vars(pk).items() if not isinstance(each, types.ModuleType)}
    assert set(pk.__all__) == {name for name in public - set(vars(builtins)) if name[0] != "_"}


@pytest.mark.parametrize("kind", [pk.Layout, pk.Trait, pk.MemorySpace, pk.ExecutionSpace])
def test_every_member_is_also_at_the_top_level(kind):
    assert [getattr(pk, each.name) for each in kind] == list(kind)


@pytest.mark.parametrize("memory", [pk.HIPSpace, pk.HIPManagedSpace, pk.OpenMPTargetSpace])
def test_memory_that_pkport_lacks_raises_on_use(memory):
    with pytest.raises(RuntimeError, match=f"pkport has no {memory.name}"):
        pk.View([1], space=memory)


def test_real_follows_the_default_precision(space):
    @pk.workunit
    def tenth(i, out: pk.View1D[pk.real]):
        x: pk.real = 0.1
        out[i] = x

    pk.set_default_precision(pk.DataType.float)
    try:
        assert pk.View([1], pk.real).dtype is pk.View([1], pk.DataType.real).dtype is pk.float32
        pk.parallel_for(1, tenth, out=(out := pk.View([1], pk.double)))
    finally:
        pk.set_default_precision(pk.double)
    assert float(out[0]) == float(pk.float(0.1))


def test_a_subview_shares_its_parents_memory(space):
    part = pk.Subview(view := pk.View([3]), slice(1, None))
    part.fill(1)
    assert isinstance(part, pk.Subview) and isinstance(part, pk.ViewType)
    assert view.data.tolist() == [0, 1, 1]
    assert view.layout is pk.get_default_layout(pk.MemorySpaceDefault)
    assert pk.is_host_execution_space(pk.Default) == (view.space is pk.HostSpace)
