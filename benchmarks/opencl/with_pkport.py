"""pkport on the OpenCL space, with index checks on."""

from gpu.contenders.with_pkport import LEFT_OUT, bind, launch_repeatedly, to_device, to_host

import pkport as pk

__all__ = ["LEFT_OUT", "bind", "launch_repeatedly", "to_device", "to_host", "wait"]

wait = pk.fence
pk.set_default_space(pk.OpenCL)
