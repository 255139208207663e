"""Libraries that only some commands need, and the command that installs each."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from emosense.common.errors import UsageError

DEBIAN_PREFIX = "/usr/lib/emosense"
# Module name -> (pip package, apt package). The latter is None if Debian has no package.
PACKAGES: dict[str, tuple[str, str | None]] = {
    "pillow_heif": ("pillow-heif", None),
    "matplotlib": ("matplotlib", "python3-matplotlib"),
    "sklearn": ("scikit-learn", "python3-sklearn"),
    "onnxruntime": ("onnxruntime", "python3-onnxruntime"),
}


def require_module(module_name: str, feature: str) -> None:
    """Raise UsageError with an install command if `module_name` is missing. `feature` is, say, `--report`."""
    if find_spec(module_name):
        return
    pip_package, apt_package = PACKAGES[module_name]
    if sys.prefix == DEBIAN_PREFIX:
        if apt_package is None:
            raise UsageError(
                f"{feature} needs {pip_package}, which Debian does not package: install emosense with pip"
            )
        command = f"sudo apt install {apt_package}"
    elif Path(sys.prefix, "pipx_metadata.json").exists():
        command = f"pipx inject emosense {pip_package}"
    else:
        command = f"{shlex.quote(sys.executable)} -m pip install {pip_package}"
    raise UsageError(f"{feature} needs {pip_package}: run `{command}`")
