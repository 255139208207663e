"""Compiles the per-frame path, and the kernels once for each instruction set of the target CPU."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = ("image", "cascade", "changes", "grouping", "linear")
# Each of these modules is plain Python, and the .pxd file beside it declares its C types.
TYPED_MODULE_DIRECTORIES = ("models/detection", "models/classification", "appliance/pipeline")
RUNTIME_MODULE = "emosense.common._cython_runtime"  # Cython's support code, so that it is compiled only once
COMPILER_MEMORY_BYTES = 400 << 20
DIRECTIVES = {"language_level": 3, "auto_pickle": False, "binding": False}
KERNEL_DIRECTIVES = {"boundscheck": False, "wraparound": False, "cdivision": True, "initializedcheck": False}
FLAGS = ["-g0", "-fno-wrapv", "-fno-math-errno", "-fno-trapping-math"]
FLAGS.append("-ffp-contract=off")  # so that ARM rounds as x86 does


def query_compiler(option: str) -> str:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    return subprocess.check_output([*compiler, option], text=True)


def generate_c_sources(modules: list[Extension], build_name: str, **directives: bool) -> list[Extension]:
    return cythonize(
        modules,
        build_dir=f"build/{build_name}",
        compiler_directives=DIRECTIVES | directives,
        shared_utility_qualified_name=RUNTIME_MODULE,
    )


kernel_flags = ["-O3", *FLAGS]
if "clang" not in query_compiler("--version"):
    # GCC would unroll the short per-lane loops before its vectoriser sees them.
    kernel_flags.append("-fdisable-tree-cunrolli")
variants = {"base": []}
if query_compiler("-dumpmachine").startswith("x86_64"):
    variants["avx2"] = ["-mavx2"]

extensions = []
for variant, variant_flags in variants.items():
    for name in KERNELS:
        kernel = Extension(
            f"emosense.firmware.kernels.{variant}.{name}",
            [f"emosense/firmware/kernels/{name}.py"],
            extra_compile_args=kernel_flags + variant_flags,
        )
        extensions += generate_c_sources([kernel], variant, **KERNEL_DIRECTIVES)

# This code has no hot loop, so a higher optimization level would only slow the build.
typed_flags = ["-O1", *FLAGS]
typed_modules = [
    Extension(".".join(stem.parts), [f"{stem}.py"], extra_compile_args=typed_flags)
    for directory in TYPED_MODULE_DIRECTORIES
    for stem in sorted(path.with_suffix("") for path in Path("emosense", directory).glob("*.pxd"))
]
runtime = Extension(RUNTIME_MODULE, ["_cython_runtime.c"], extra_compile_args=typed_flags)
extensions += generate_c_sources([runtime, *typed_modules], "typed", annotation_typing=False)

# Four compilers at once would exceed the memory of a Zero 2 W.
memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
job_count = max(min(os.cpu_count() or 1, memory_bytes // COMPILER_MEMORY_BYTES), 1)
setup(ext_modules=extensions, options={"build_ext": {"parallel": job_count}})
