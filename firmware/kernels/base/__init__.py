"""The kernels, compiled for the architecture's baseline instruction set: NEON or SSE2."""
