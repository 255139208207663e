"""The model file: a NumPy .npz archive of numeric arrays and one JSON header. Nothing is ever unpickled."""

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from emosense.common.errors import EmosenseError, ModelError
from emosense.common.files import write_atomically
from emosense.models.classification.labels import ABSENT, JOINERS, UNSURE

Array = NDArray[Any]
ArrayCache = dict[tuple[int, ...], Array]

FORMAT_VERSION = 1
HEADER_FILENAME = "model.json"
MAX_BYTES = 256 << 20  # both compressed and uncompressed
MAX_HEADER_BYTES = 1 << 20
MAX_ARRAYS = 1024
LOCAL_HEADER = struct.Struct(
    "<26xHH"
)  # of a zip member; it ends with the lengths of its name and extra field
MAX_LABELS = 100
MAX_LABEL_LENGTH = 64
# The exceptions that zipfile, NumPy's header parser and msgspec raise on malformed input.
PARSE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    TypeError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    struct.error,
)


class ModelFile(NamedTuple):
    method: str
    labels: tuple[str, ...]
    meta: dict[str, Any]  # JSON values
    arrays: dict[str, Array]

    def get_section(self, name: str) -> dict[str, Array]:
        """Return the arrays stored by `prefix_arrays(name, ...)`, with the prefix removed."""
        prefix = f"{name}."
        return {
            key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)
        }


def prefix_arrays(section: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return `arrays` with keys `section.key`, so that one file can store several components."""
    return {f"{section}.{key}": array for key, array in arrays.items()}


class _Version(msgspec.Struct):
    format: int


class _Header(_Version):
    method: str
    labels: tuple[str, ...]
    meta: dict[str, Any]


def check_labels(labels: Sequence[str]) -> None:
    """Raise EmosenseError unless `labels` is a valid label list for a model."""
    if not 2 <= len(labels) <= MAX_LABELS:
        raise EmosenseError(f"a model needs from 2 to {MAX_LABELS} labels, not {len(labels)}")
    for label in labels:
        if label in (UNSURE, ABSENT):
            raise EmosenseError(f"{label!r} is a state of the sensor, so it cannot be a label")
        visible = "".join(character for character in label if character not in JOINERS)
        if not (visible.strip() and visible.isprintable() and len(label) <= MAX_LABEL_LENGTH):
            raise EmosenseError(
                f"the label {label[:80]!r} is not 1 to {MAX_LABEL_LENGTH} printable characters"
            )
        if labels.count(label) > 1:
            raise EmosenseError(f"the label {label!r} appears twice")


def read_model_file(path: Path | str, array_cache: ArrayCache | None = None) -> ModelFile:
    """Raises ModelError, with `path` in its message, if the file is unreadable, malformed or too large.

    Files that are read with one `array_cache` share their equal arrays, which are decompressed only once.
    """
    try:
        _check_size(Path(path).stat().st_size)
        with zipfile.ZipFile(path) as archive:
            return _parse_archive(archive, {} if array_cache is None else array_cache)
    except EmosenseError as error:
        raise ModelError(f"{path}: {error}") from error
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    except PARSE_ERRORS as error:
        raise ModelError(f"{path}: corrupt, or not a model file ({error})") from error


def write_model_file(file: ModelFile, path: Path | str, mode: int = 0o666) -> None:
    """Write `file` to `path` atomically, with the permissions `mode`. The output is deterministic."""
    check_labels(file.labels)
    _check_size(sum(array.nbytes for array in file.arrays.values()) + MAX_HEADER_BYTES)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(HEADER_FILENAME, "w") as member:
            member.write(msgspec.json.encode(_Header(FORMAT_VERSION, file.method, file.labels, file.meta)))
        for name, array in file.arrays.items():
            _check_finite(name, array)
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)
    write_atomically(Path(path), buffer.getvalue(), mode)


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise EmosenseError(f"model size is {size_bytes >> 20} MiB, over the limit of {MAX_BYTES >> 20} MiB")


def _check_finite(name: str, array: Array) -> None:
    if array.dtype.kind not in "biuf" or not array.dtype.isnative or not np.isfinite(array).all():
        raise EmosenseError(
            f"array {name!r} ({array.dtype}) must contain only finite numbers in native byte order"
        )


def _parse_archive(archive: zipfile.ZipFile, array_cache: ArrayCache) -> ModelFile:
    members = {member.filename: member for member in archive.infolist()}
    _check_size(sum(member.file_size for member in members.values()))
    if len(members) > MAX_ARRAYS:
        raise EmosenseError(f"model has {len(members)} arrays, over the limit of {MAX_ARRAYS}")
    if HEADER_FILENAME not in members or members[HEADER_FILENAME].file_size > MAX_HEADER_BYTES:
        raise ValueError(f"{HEADER_FILENAME} is missing or larger than {MAX_HEADER_BYTES >> 20} MiB")
    header_json = _read_member(archive, members.pop(HEADER_FILENAME))
    version = msgspec.json.decode(header_json, type=_Version).format
    if version != FORMAT_VERSION:
        raise EmosenseError(
            f"model format {version}, but this emosense reads format {FORMAT_VERSION}; upgrade it"
        )
    header = msgspec.json.decode(header_json, type=_Header)
    check_labels(header.labels)
    arrays = {}
    for name, member in members.items():
        if (key := _compute_member_key(archive, member)) not in array_cache:
            array_cache[key] = _parse_array(name, _read_member(archive, member))
        arrays[name.removesuffix(".npy")] = array_cache[key]
    return ModelFile(header.method, header.labels, header.meta, arrays)


def _compute_member_key(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[int, ...]:
    """Return a key that also covers the stored bytes, so that a corrupt member never matches a valid one."""
    assert archive.fp
    archive.fp.seek(member.header_offset)
    header = archive.fp.read(LOCAL_HEADER.size)
    stored = archive.fp.read(min(sum(LOCAL_HEADER.unpack(header)) + member.compress_size, MAX_BYTES))
    return member.CRC, member.file_size, member.compress_type, zlib.crc32(stored, zlib.crc32(header))


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # zipfile bounds the decompressed size only for these two methods, and only if `read` is given a size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(
            f"{member.filename!r} has compression type {member.compress_type}, expected stored or deflated"
        )
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _parse_array(name: str, contents: bytes) -> Array:
    """Parse .npy `contents`. Unlike `numpy.load`, allocate the actual size and not the header's."""
    stream = io.BytesIO(contents)
    npy.read_magic(stream)
    shape, is_fortran_order, dtype = npy.read_array_header_1_0(stream)
    values = np.frombuffer(contents, dtype, offset=stream.tell())
    array = values.reshape(shape, order="F" if is_fortran_order else "C")
    _check_finite(name, array)
    return array.copy()
