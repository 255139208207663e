"""The model that was last fitted to a store's calibrations, on disk, so that start-up needs no fit."""

from contextlib import suppress
from pathlib import Path

from emosense.common import files
from emosense.common.errors import EmosenseError
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.model_file import ModelFile, read_model_file, write_model_file
from emosense.models.loader import build_model

FINGERPRINT_KEY = "fingerprint"  # header: identifies the inputs of the fit


class FittedModelCache:
    """The file holds only derived data, so a failure to read or write it costs a fit and is no fault."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pending_file: ModelFile | None = None

    def load_model(self, fingerprint: str) -> ExpressionModel | None:
        """Return the saved model, or None unless it is valid and was stored with `fingerprint`."""
        with suppress(EmosenseError):
            file = read_model_file(self._path)
            if file.meta.pop(FINGERPRINT_KEY, None) == fingerprint:
                return build_model(file)
        return None

    def store_model(self, model: ExpressionModel, fingerprint: str) -> None:
        """Keep `model` for the next `save`."""
        self._pending_file = model.file._replace(meta=model.file.meta | {FINGERPRINT_KEY: fingerprint})

    def discard_pending_model(self) -> None:
        self._pending_file = None

    def save(self) -> None:
        file, self._pending_file = self._pending_file, None
        if file:
            with suppress(EmosenseError):
                write_model_file(file, self._path, files.PRIVATE_FILE_MODE)

    def remove_file(self) -> None:
        """Raises StorageError, because the file has the features of calibrations that may be deleted."""
        if any(
            self._path.parent.glob(self._path.name)
        ):  # a read-only file system refuses even a missing file
            files.remove_file(self._path)
