"""The back ends: each lowers, prints, compiles and runs kernels for one kind of device."""
