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
    int8,
    int16,
    int32,
    int64,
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
    fma,
    printf,
)
from pkport.parallel.dispatch import parallel_for, parallel_reduce, parallel_scan
from pkport.parallel.launch import Launch, prepare
from pkport.parallel.policies import Iterate, MDRangePolicy, RangePolicy, Rank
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
from pkport.translator.decorators import function, workunit
from pkport.translator.hints import (
    Acc,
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
