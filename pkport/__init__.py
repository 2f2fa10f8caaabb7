"""Write a parallel kernel once, in plain Python, and run it at native speed."""

# ruff: noqa: F401
# In a checkout, this folder hides an installed pkport. The compiled core is then found there.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)

from pkport import dtypes as _dtypes
from pkport.array.copies import create_mirror_view, deep_copy, to_device
from pkport.array.creation import array, asarray, full, ones, ones_like, zeros
from pkport.array.elementwise import equal
from pkport.dtypes import (
    complex64,
    complex128,
    float32,
    float64,
    get_default_precision,
    int8,
    int16,
    int32,
    int64,
    set_default_precision,
    uint8,
    uint16,
    uint32,
    uint64,
)
from pkport.errors import (
    CompilerError,
    CudaError,
    DataRaceError,
    DeviceError,
    KernelTypeError,
    TranslationError,
)
from pkport.ir.hierarchy import (
    PerTeam,
    PerThread,
    TeamMember,
    TeamThreadMDRange,
    TeamThreadRange,
    ThreadVectorRange,
    single,
)
from pkport.ir.hierarchy import ScratchView as _ScratchView
from pkport.ir.intrinsics import (
    atomic_add,
    atomic_compare_exchange,
    atomic_exchange,
    atomic_fetch_add,
    atomic_fetch_and,
    atomic_fetch_div,
    atomic_fetch_lshift,
    atomic_fetch_max,
    atomic_fetch_min,
    atomic_fetch_mod,
    atomic_fetch_mul,
    atomic_fetch_or,
    atomic_fetch_rshift,
    atomic_fetch_sub,
    atomic_fetch_xor,
    atomic_increment,
    cyl_bessel_j0,
    cyl_bessel_j1,
    fma,
    printf,
)
from pkport.ir.random import Random_XorShift64_Pool, Random_XorShift1024_Pool, RandomPool, rand
from pkport.ir.reducers import (
    BAnd,
    BOr,
    BXor,
    LAnd,
    LOr,
    Max,
    MaxLoc,
    Min,
    MinLoc,
    MinMax,
    Prod,
    Reducer,
    Sum,
)
from pkport.parallel.dispatch import parallel_for, parallel_reduce, parallel_scan
from pkport.parallel.functors import functor
from pkport.parallel.launch import Launch, prepare
from pkport.parallel.policies import AUTO, Iterate, MDRangePolicy, RangePolicy, Rank, TeamPolicy
from pkport.parallel.workloads import callback, execute, main, workload
from pkport.runtime.devices import Device, device_count, fence, get_device, set_device
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.profiling import Profile, profile
from pkport.runtime.spaces import (
    ExecutionSpace,
    MemorySpace,
    get_default_memory_space,
    get_default_space,
    get_num_threads,
    set_default_space,
    set_num_threads,
)
from pkport.runtime.timer import Timer
from pkport.translator.classes import classtype
from pkport.translator.decorators import ViewTypeInfo, function, workunit
from pkport.translator.hints import (
    Acc,
    Const,
    View1D,
    View2D,
    View3D,
    View4D,
    View5D,
    View6D,
    View7D,
    View8D,
)
from pkport.views.storage import Layout, Trait
from pkport.views.view import View

__version__ = "0.1.0"

bool = _dtypes.bool_
double = float64
float = float32
set_device_id = set_device
DataTypeClass = _dtypes.DType

OpenMP = ExecutionSpace.OpenMP
Threads = ExecutionSpace.Threads
Serial = ExecutionSpace.Serial
Debug = ExecutionSpace.Debug
Cuda = ExecutionSpace.Cuda
HIP = ExecutionSpace.HIP
Default = ExecutionSpace.Default
HostSpace = MemorySpace.HostSpace
CudaSpace = MemorySpace.CudaSpace
MemorySpaceDefault = MemorySpace.MemorySpaceDefault
LayoutRight = Layout.LayoutRight
LayoutLeft = Layout.LayoutLeft
LayoutDefault = Layout.LayoutDefault
TraitDefault = Trait.TraitDefault
Unmanaged = Trait.Unmanaged
Atomic = Trait.Atomic
RandomAccess = Trait.RandomAccess
Restrict = Trait.Restrict

ScratchView1D = _ScratchView(1)
ScratchView2D = _ScratchView(2)
ScratchView3D = _ScratchView(3)
ScratchView4D = _ScratchView(4)
ScratchView5D = _ScratchView(5)
ScratchView6D = _ScratchView(6)
ScratchView7D = _ScratchView(7)
ScratchView8D = _ScratchView(8)
