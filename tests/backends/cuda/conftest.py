from backends.gpu.conftest import back_to_the_first_gpu  # noqa: F401
