"""The CPU back end: SIMD loops as C++, compiled by g++ or clang."""
