"""Write a parallel kernel once, in plain Python, and run it at native speed."""

# ruff: noqa: E402, I001, RUF022 (a line for each name would triple this file)

import builtins as _builtins

from pkport import cgroups as _cgroups

# Under OMP_PROC_BIND, loading the core pins this thread, and so any program that it starts.
_CORES_AT_IMPORT = _cgroups.affinity()

import sys as _sys
import typing as _typing
from math import e, inf, nan, pi

from pkport import fft as fft
from pkport import linalg as linalg
from pkport.array import methods as _array_methods  # gives View its operators
from pkport.array.api import inspection as _inspection
from pkport.array.api.conversion import asarray, from_dlpack
from pkport.array.api.conversion import create_mirror_view, deep_copy, to_device
from pkport.array.api.creation import (
    arange, empty, empty_like, eye, full, full_like, linspace, meshgrid, ones, ones_like, tril,
    triu, zeros, zeros_like,
)  # fmt: skip
from pkport.array.api.data_types import astype, can_cast, finfo, iinfo, isdtype, result_type
from pkport.array.api.elementwise_functions import clip, imag
from pkport.array.api.indexing import take, take_along_axis
from pkport.array.api.joining import concat, repeat, roll, stack, tile
from pkport.array.api.manipulation import (
    broadcast_arrays, broadcast_shapes, broadcast_to, expand_dims, flip, matrix_transpose, moveaxis,
    permute_dims, reshape, squeeze, unstack,
)  # fmt: skip
from pkport.array.api.products import matmul, tensordot, vecdot
from pkport.array.api.searching import argmax, argmin, count_nonzero, nonzero, searchsorted, where
from pkport.array.api.sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from pkport.array.api.utilities import diff
from pkport.array.api.sorting import argsort, sort, sort_by_key
from pkport.array.api.statistics import all as all
from pkport.array.api.statistics import any as any
from pkport.array.api.statistics import cumulative_prod, cumulative_sum, prod, std
from pkport.array.api.statistics import max as max
from pkport.array.api.statistics import min as min
from pkport.array.api.statistics import sum as sum
from pkport.backends.interface import Device
from pkport.dtypes import get_default_precision, set_default_precision
from pkport.errors import (
    CompilerError, CudaError, DataRaceError, DataRaceWarning, DeviceError, ExpressionError,
    KernelTypeError, OpenCLError, OperatorError, RepeatedCopyWarning, ScheduleError, TracingError,
    TranslationError,
)  # fmt: skip
from pkport.graph.fusing import fuse
from pkport.graph.graphs import Graph
from pkport.ir.hierarchy import (
    PerTeam, PerThread, TeamMember, TeamThreadMDRange, TeamThreadRange, ThreadVectorRange, single,
)  # fmt: skip
from pkport.ir.intrinsics import (
    atomic_add, atomic_compare_exchange, atomic_exchange, atomic_fetch_add, atomic_fetch_and,
    atomic_fetch_div, atomic_fetch_lshift, atomic_fetch_max, atomic_fetch_min, atomic_fetch_mod,
    atomic_fetch_mul, atomic_fetch_or, atomic_fetch_rshift, atomic_fetch_sub, atomic_fetch_xor,
    atomic_increment, atomic_max, atomic_min, cyl_bessel_j0, cyl_bessel_j1, fma, printf,
)  # fmt: skip
from pkport.ir.random import Random_XorShift64_Pool, Random_XorShift1024_Pool, RandomPool, rand
from pkport.ir.reducers import (
    BAnd, BOr, BXor, LAnd, LOr, Max, MaxLoc, Min, MinLoc, MinMax, MinMaxLoc, Prod, Reducer, Sum,
)  # fmt: skip
from pkport.ir.schedule import Schedule
from pkport.operators.interface import export, ops
from pkport.parallel.launch import Launch, prepare
from pkport.parallel.policies import AUTO, Iterate, MDRangePolicy, RangePolicy, Rank, TeamPolicy
from pkport.parallel.workloads import callback, execute, functor, main, workload
from pkport.compat.arguments import ELEMENTWISE as _ELEMENTWISE
from pkport.compat.arguments import mean, var
from pkport.compat.binning import BinOp1D, BinOp3D, BinSort
from pkport.compat.functions import (
    array, broadcast_view, col, copyto, dot, find_max, hstack, in1d, index, logspace, np_matmul,
    power, ravel, transpose, true_divide, unique,
)  # fmt: skip
from pkport.compat.names import (
    HIP, DataType, HIPManagedSpace, HIPSpace, OpenMPTarget, OpenMPTargetSpace, Subview, Threads,
    ViewType, finalize, flush, get_default_layout, initialize, is_host_execution_space,
    set_device_id,
)  # fmt: skip
from pkport.runtime import profiled_script as _profiled_script
from pkport.runtime.devices import device_count, fence, get_device, set_device
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.timer import Timer
from pkport.runtime.profiles import Profile
from pkport.runtime.profiling import profile, region
from pkport.runtime.spaces import (
    ExecutionSpace, MemorySpace, disable_uvm, enable_uvm, get_default_memory_space,
    get_default_space, get_num_threads, is_uvm_enabled, set_default_space, set_num_threads,
)  # fmt: skip
from pkport.tensors import functions as _tensor_functions  # noqa: F401 (it fills their table)
from pkport.tensors.custom import differentiable
from pkport.tensors.tape import no_grad
from pkport.tensors.tensor import Tensor
from pkport.translator.binding.classes import classtype
from pkport.translator.source.decorators import ViewTypeInfo, function, workunit
from pkport.tuning import launch_method as _launch_method  # noqa: F401 (it gives Launch `tune`)
from pkport.views.records import RecordView
from pkport.views.storage import Layout, Trait
from pkport.views.view import View

if _typing.TYPE_CHECKING:
    from pkport._typed import (
        Acc, Const, DataTypeClass, ScratchView1D, ScratchView2D, ScratchView3D, ScratchView4D,
        ScratchView5D, ScratchView6D, ScratchView7D, ScratchView8D, View1D, View2D, View3D, View4D,
        View5D, View6D, View7D, View8D, bfloat16, complex64, complex128, double, float16, float32,
        float64, int8, int16, int32, int64, parallel_for, parallel_reduce, parallel_scan, real,
        uint8, uint16, uint32, uint64,
    )  # fmt: skip
    from pkport._typed import bool as bool
    from pkport._typed import float as float
    from pkport.array.api.signatures import *  # noqa: F403
else:
    from pkport.array.api.elementwise_functions import real
    from pkport.dtypes import (
        bfloat16, complex64, complex128, float16, float32, float64, int8, int16, int32, int64,
        uint8, uint16, uint32, uint64,
    )  # fmt: skip
    from pkport.dtypes import bool_ as bool  # noqa: F401
    from pkport.ir.hierarchy import ScratchView as _ScratchView
    from pkport.parallel.dispatch import parallel_for, parallel_reduce, parallel_scan
    from pkport.compat.names import DataTypeClass, double
    from pkport.compat.names import float as float
    from pkport.translator.binding.type_hints import (
        Acc, Const, View1D, View2D, View3D, View4D, View5D, View6D, View7D, View8D,
    )  # fmt: skip

    globals().update(_ELEMENTWISE)
    globals().update({f"ScratchView{rank}D": _ScratchView(rank) for rank in range(1, 9)})

_array_methods.set_namespace(_sys.modules[__name__])
_profiled_script.start_if_asked()

__version__ = "0.1.0"
__array_api_version__ = _array_methods.API_VERSIONS[-1]
__array_namespace_info__ = _inspection.NamespaceInfo

newaxis = None

OpenMP = ExecutionSpace.OpenMP
Serial = ExecutionSpace.Serial
Debug = ExecutionSpace.Debug
Cuda = ExecutionSpace.Cuda
OpenCL = ExecutionSpace.OpenCL
Default = ExecutionSpace.Default
HostSpace = MemorySpace.HostSpace
OpenCLSpace = MemorySpace.OpenCLSpace
CudaSpace = MemorySpace.CudaSpace
CudaUVMSpace = MemorySpace.CudaUVMSpace
MemorySpaceDefault = MemorySpace.MemorySpaceDefault
LayoutRight = Layout.LayoutRight
LayoutLeft = Layout.LayoutLeft
LayoutDefault = Layout.LayoutDefault
TraitDefault = Trait.TraitDefault
Unmanaged = Trait.Unmanaged
Atomic = Trait.Atomic
RandomAccess = Trait.RandomAccess
Restrict = Trait.Restrict

# A star import must not hide Python's own abs, sum and so on, so those are public without this.
__all__ = [
    "AUTO", "Acc", "Atomic", "BAnd", "BOr", "BXor", "BinOp1D", "BinOp3D", "BinSort",
    "CompilerError", "Const", "Cuda", "CudaError", "CudaSpace", "CudaUVMSpace", "DataRaceError",
    "DataRaceWarning", "DataType", "DataTypeClass", "Debug", "Default", "Device", "DeviceError",
    "ExecutionSpace", "ExecutionSpaceInstance", "ExpressionError", "Graph", "HIP",
    "HIPManagedSpace", "HIPSpace", "HostSpace", "Iterate", "KernelTypeError", "LAnd", "LOr",
    "Launch", "Layout", "LayoutDefault", "LayoutLeft", "LayoutRight", "MDRangePolicy", "Max",
    "MaxLoc", "MemorySpace", "MemorySpaceDefault", "Min", "MinLoc", "MinMax", "MinMaxLoc", "OpenCL",
    "OpenCLError", "OpenCLSpace", "OpenMP", "OpenMPTarget", "OpenMPTargetSpace", "OperatorError",
    "PerTeam", "PerThread", "Prod", "Profile", "RandomAccess", "RandomPool",
    "Random_XorShift1024_Pool", "Random_XorShift64_Pool", "RangePolicy", "RecordView", "Rank",
    "Reducer", "RepeatedCopyWarning", "Restrict", "Schedule", "ScheduleError", "ScratchView1D",
    "ScratchView2D", "ScratchView3D", "ScratchView4D", "ScratchView5D", "ScratchView6D",
    "ScratchView7D", "ScratchView8D", "Serial", "Subview", "Sum", "TeamMember", "TeamPolicy",
    "TeamThreadMDRange", "TeamThreadRange", "Tensor", "ThreadVectorRange", "Threads", "Timer",
    "TracingError", "Trait", "TraitDefault", "TranslationError", "Unmanaged", "View", "View1D",
    "View2D", "View3D", "View4D", "View5D", "View6D", "View7D", "View8D", "ViewType",
    "ViewTypeInfo", "arange", "argmax", "argmin", "argsort", "array", "asarray", "astype",
    "atomic_add", "atomic_compare_exchange", "atomic_exchange", "atomic_fetch_add",
    "atomic_fetch_and", "atomic_fetch_div", "atomic_fetch_lshift", "atomic_fetch_max",
    "atomic_fetch_min", "atomic_fetch_mod", "atomic_fetch_mul", "atomic_fetch_or",
    "atomic_fetch_rshift", "atomic_fetch_sub", "atomic_fetch_xor", "atomic_increment", "atomic_max",
    "atomic_min", "bfloat16", "broadcast_arrays", "broadcast_shapes", "broadcast_to",
    "broadcast_view", "callback", "can_cast", "classtype", "clip", "col", "complex128", "complex64",
    "concat", "copyto", "count_nonzero", "create_mirror_view", "cumulative_prod", "cumulative_sum",
    "cyl_bessel_j0", "cyl_bessel_j1", "deep_copy", "device_count", "diff", "differentiable",
    "disable_uvm", "dot", "double", "e", "empty", "empty_like", "enable_uvm", "execute",
    "expand_dims", "export", "eye", "fence", "finalize", "find_max", "finfo", "flip", "float16",
    "float32", "float64", "flush", "fma", "from_dlpack", "full", "full_like", "function", "functor",
    "fuse", "get_default_layout", "get_default_memory_space", "get_default_precision",
    "get_default_space", "get_device", "get_num_threads", "hstack", "iinfo", "imag", "in1d",
    "index", "inf", "initialize", "int16", "int32", "int64", "int8", "is_host_execution_space",
    "is_uvm_enabled", "isdtype", "isin", "linspace", "logspace", "main", "matmul",
    "matrix_transpose", "mean", "meshgrid", "moveaxis", "nan", "newaxis", "no_grad", "nonzero",
    "np_matmul", "ones", "ones_like", "ops", "parallel_for", "parallel_reduce", "parallel_scan",
    "permute_dims", "pi", "power", "prepare", "printf", "prod", "profile", "rand", "ravel", "real",
    "region", "repeat", "reshape", "result_type", "roll", "searchsorted", "set_default_precision",
    "set_default_space", "set_device", "set_device_id", "set_num_threads", "single", "sort",
    "sort_by_key", "squeeze", "stack", "std", "take", "take_along_axis", "tensordot", "tile",
    "to_device", "transpose", "tril", "triu", "true_divide", "uint16", "uint32", "uint64", "uint8",
    "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack", "var",
    "vecdot", "where", "workload", "workunit", "zeros", "zeros_like",
]  # fmt: skip
if not _typing.TYPE_CHECKING:
    __all__ += [name for name in _ELEMENTWISE if not hasattr(_builtins, name)]
