"""The kernels, compiled for x86 CPUs that have AVX2."""
