"""Compares public and stored names with the files in tests/contract/snapshots.

To regenerate the files after an intended change, run this and review the diff:

    UPDATE_SNAPSHOTS=1 .venv/bin/pytest tests/contract

An added line is a new name. A removed or changed line breaks users' programs or their stored data.
"""

import json
import os
from pathlib import Path

import numpy as np

SNAPSHOT_DIRECTORY = Path(__file__).parents[1] / "contract" / "snapshots"
# Objects whose keys are data (labels or component names), and so vary with timing and with the machine.
DATA_KEYED_OBJECTS = {"doubts", "events", "expressions", "faults", "recorded", "seconds", "showing"}


def assert_matches_snapshot(name, value):
    """Compare `value`, as JSON, with `name`.json. With UPDATE_SNAPSHOTS=1, write that file first."""
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    actual = json.dumps(value, indent=1, sort_keys=True) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        path.write_text(actual)
    assert actual == path.read_text(), (
        f"{path.name} differs; tests/support/snapshots.py says how to update it"
    )


def list_key_paths(value, prefix=""):
    """Return the sorted paths of all keys in the JSON `value`, such as `faces[].box`."""
    paths = set()
    if isinstance(value, dict):
        for key, child in value.items():
            path = f"{prefix}.{key}" if prefix else key
            is_data_keyed = key in DATA_KEYED_OBJECTS and isinstance(child, dict)
            paths.update([path], [] if is_data_keyed else list_key_paths(child, path))
    elif isinstance(value, list):
        for child in value:
            paths.update(list_key_paths(child, f"{prefix}[]"))
    return sorted(paths)


def describe_model_file(path):
    """Return the dtype and rank of each array in the model file at `path`, and its header's key paths."""
    with np.load(path) as archive:
        members = dict(archive)
    header = json.loads(members.pop("model.json"))
    arrays = {name: f"{array.dtype}, {array.ndim}-d" for name, array in members.items()}
    return {"arrays": arrays, "header": list_key_paths(header)}
