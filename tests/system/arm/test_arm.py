"""The arm64 package's kernels on an emulated Cortex-A53. `make test-arm` sets BOARD and WORK."""

import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest

SCRIPT_DIRECTORY = Path(__file__).parent
BOARD_ROOT, WORK_DIRECTORY = Path(os.environ["BOARD"]), Path(os.environ["WORK"])
SITE_PACKAGES = WORK_DIRECTORY / "usr/lib/emosense/lib/python3.13/site-packages"
# Debian resolves BLAS and LAPACK through absolute symlinks, which QEMU would follow out of the root.
BLAS_PATH_VARIABLE = "LD_LIBRARY_PATH=/usr/lib/aarch64-linux-gnu/blas:/usr/lib/aarch64-linux-gnu/lapack"
pytestmark = pytest.mark.timeout(1800)
# For each hot loop: its module, and patterns of NEON instructions that no other loop there matches together.
LOOP_PATTERNS = {
    "votes": ("cascade", r"(mla|mls|mul) v\d+\.8h", r"cm(ge|gt) v\d+\.8h", r"s(mull2|qdmulh) v"),
    "norms": ("cascade", r"fsqrt v\d+\.4s"),
    "window filtering": ("cascade", r"cm(ge|gt) v\d+\.8h", r"umov|umaxp|umaxv"),
    "row blending": ("cascade", r"(uxtl2|ushll2|zip2|umull2) v", r"(mla|umlal2) v\d+\.8h"),
    "interpolation": ("image", r"mla v\d+\.4s", r"addhn2? v"),
    "downsampling": ("image", r"ld2 |uaddlp ", r"shrn|ushr|uzp1"),
    "luma": ("image", r"(cmhi|umin) v\d+\.16b", r"(mla|mul|umlal2?) v\d+\.8h"),
    "normalisation": ("image", r"smin v", r"smax v"),
    "projection": ("linear", r"sm(ull|lal)2? v\d+\.8h"),
    "distance": ("linear", r"(sabd|sabal|sabdl2?|abs) v"),
}


@cache
def create_sysroot():
    """Return a sysroot with the board's files, and a /proc/cpuinfo that selects LiteRT's A53 kernels."""
    sysroot = Path(tempfile.mkdtemp(dir=WORK_DIRECTORY))
    for name in "usr", "lib", "etc":
        (sysroot / name).symlink_to(BOARD_ROOT / name)
    (sysroot / "proc").mkdir()
    core = "Features : fp asimd\nCPU implementer : 0x41\nCPU architecture: 8\nCPU part : 0xd03"
    cores = (f"processor : {index}\n{core}\nCPU revision : 4\n\n" for index in range(os.cpu_count()))
    (sysroot / "proc/cpuinfo").write_text("".join(cores))
    return sysroot


def run_emulated_python(*arguments, qemu_options=()):
    command = [
        "qemu-aarch64",
        "-cpu",
        "cortex-a53",
        "-L",
        create_sysroot(),
        "-E",
        BLAS_PATH_VARIABLE,
        *qemu_options,
        BOARD_ROOT / "usr/bin/python3.13",
        "-BPXfaulthandler",
    ]
    environment = {
        "PYTHONPATH": f"{SITE_PACKAGES}:{WORK_DIRECTORY / 'pytest'}",
        "PYTHONHASHSEED": "0",
        "OPENBLAS_NUM_THREADS": "1",
    }
    return subprocess.check_output(
        [*command, *arguments], env=os.environ | environment, cwd=WORK_DIRECTORY, text=True
    )


def disassemble_module(module):
    (library,) = SITE_PACKAGES.glob(f"emosense/firmware/kernels/base/{module}.*.so")
    return subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", library], text=True
    )


def disassemble_loops(module):
    """Return the instructions of each backward branch's span and each short function, shortest first."""
    listing = disassemble_module(module)
    code = {
        int(address, 16): " ".join(text.split())
        for address, text in re.findall(r"^ +(\w+):\t([^/\n]+)", listing, re.M)
    }
    jumps = (
        (address, re.match(r"(?:b|b\.\w+|cbn?z|tbn?z) .*?(\w+) <", text)) for address, text in code.items()
    )
    spans = [range(int(jump[1], 16), address + 4, 4) for address, jump in jumps if jump]
    starts = [int(address, 16) for address in re.findall(r"^(\w+) <", listing, re.M)]
    spans += [range(start, end, 4) for start, end in pairwise(starts)]
    return [
        [code.get(address, "") for address in span] for span in sorted(spans, key=len) if 0 < len(span) <= 150
    ]


@pytest.mark.parametrize("name", LOOP_PATTERNS)
def test_inner_loop_is_vectorised_with_neon(name):
    module, *patterns = LOOP_PATTERNS[name]
    matching_loops = [
        loop
        for loop in disassemble_loops(module)
        if all(re.search(pattern, "\n".join(loop)) for pattern in patterns)
    ]
    assert matching_loops, f"no loop in {module} matches the NEON patterns of {name}: {patterns}"
    assert name != "votes" or len(matching_loops[0]) <= 36, (
        f"the votes loop has {len(matching_loops[0])} instructions, over 36"
    )
    source = "top:\n" + re.sub(r"\w+ <.*", "top", "\n".join(matching_loops[0]))
    report = subprocess.check_output(
        ["llvm-mca", "-mtriple=aarch64", "-mcpu=cortex-a53"], input=source, text=True
    )
    cycles = int(re.search(r"Total Cycles: +(\d+)", report)[1]) / 100
    print(f"\n{name}: {len(matching_loops[0])} instructions, {cycles:.0f} modelled A53 cycles per iteration")


def test_integral_rows_are_added_with_neon():
    """GCC unrolls this loop completely, so it has no backward branch."""
    assert re.search(r"ld2\s+\{v\d+\.8h.*\n.*add\s+v\d+\.8h", disassemble_module("cascade"))


def test_kernel_tests_pass_on_arm():
    tests_directory = SCRIPT_DIRECTORY.parents[1] / "firmware/kernels"
    assert " passed" in run_emulated_python(
        "-m", "pytest", "-q", "--noconftest", "-c", os.devnull, "-p", "no:cacheprovider", tests_directory
    )


def test_arm_results_match_host_results():
    assert run_emulated_python(SCRIPT_DIRECTORY / "digest.py") == subprocess.check_output(
        [sys.executable, SCRIPT_DIRECTORY / "digest.py"], text=True
    )


@pytest.mark.skipif(not os.environ.get("PEERS"), reason="set PEERS and VIDEO to count instructions")
def test_instruction_count_is_below_baselines():
    source_path, plugin_path = SCRIPT_DIRECTORY / "instruction_counter.c", WORK_DIRECTORY / "counter.so"
    subprocess.check_call(["cc", "-shared", "-fPIC", source_path, "-o", plugin_path])
    output = run_emulated_python(
        SCRIPT_DIRECTORY / "run_workloads.py",
        os.environ["PEERS"],
        os.environ["VIDEO"],
        qemu_options=["-plugin", plugin_path],
    )
    counts = {}
    for start, end, name, frame_count, face_count in re.findall(
        r"instructions (\d+)\ninstructions (\d+)\ncase (\S+) (\d+) (\d+)", output
    ):
        counts[name] = (int(end) - int(start)) / int(frame_count)
        print(f"\n{name}: {counts[name] / 1e6:.2f} million instructions per frame")
        print(f"{face_count} faces in {frame_count} frames")
    assert counts["opencv"] >= 3 * counts["cascade"]
    assert counts["fast-baseline"] >= 13 * counts["video"]
