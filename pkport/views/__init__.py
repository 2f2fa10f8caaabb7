"""Views: the arrays that kernels work on."""
