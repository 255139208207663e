"""User calibrations on disk, one file each, so that any one can be removed.

A file is a model personalized with that calibration alone, so it includes the network that produced its
features. Its header has the key `lesson`, a `CalibrationRecord`. A legacy file has no such key and also
contains all earlier calibrations; it is split on loading.
"""

import hashlib
import zlib
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from emosense.appliance.storage.fitted_model_cache import FittedModelCache
from emosense.appliance.storage.health import StorageHealth
from emosense.common import files
from emosense.common.errors import EmosenseError, ModelError, StorageError, UsageError
from emosense.models.classification.base import ExpressionModel
from emosense.models.classification.model_file import ArrayCache, ModelFile, read_model_file, write_model_file
from emosense.models.classification.registry import list_bundled_models
from emosense.models.loader import build_model, load_model
from emosense.models.personalization.adapter_training import apply_calibrations
from emosense.models.personalization.multi_network_model import MultiNetworkModel
from emosense.models.personalization.personalized_model import (
    FeaturesByLabel,
    PersonalizableModel,
    get_base_model,
    get_calibration_features,
    require_personalizable,
    strip_personalization,
)

MAX_CALIBRATIONS = 50
FILE_PATTERN = "[0-9]" * 6 + ".npz"
CACHE_FILENAME = "fit-cache"
CORRUPTION_REMEDY = (
    "give that lesson again; then delete that file, or run `emosense teach --reset` to remove all lessons"
)

FeatureKey = tuple[str, bytes]  # a label and one feature vector


class CalibrationRecord(msgspec.Struct, frozen=True):
    format: Literal[1]
    date: datetime
    # Accuracy on the calibration's own samples, from 0 to 1. None for a legacy file.
    accuracy_before: float | None = msgspec.field(name="before", default=None)
    accuracy_after: float | None = msgspec.field(name="after", default=None)


class UserCalibration(NamedTuple):
    number: int
    record: CalibrationRecord
    features: FeaturesByLabel
    base_model: PersonalizableModel  # the model that produced `features`


class CalibrationCatalog(NamedTuple):
    """An immutable view of a store, which other threads may read."""

    calibrations: tuple[UserCalibration, ...]  # oldest first
    configured_model: ExpressionModel

    def find_calibration(self, number: int) -> UserCalibration:
        for calibration in self.calibrations:
            if calibration.number == number:
                return calibration
        raise EmosenseError(f"there is no lesson {number}; `emosense teach --list` shows those there are")

    def require_capacity(self) -> None:
        if len(self.calibrations) >= MAX_CALIBRATIONS:
            raise UsageError(f"the sensor keeps up to {MAX_CALIBRATIONS} lessons: remove one first")


class CalibrationStore:
    """The calibrations of one `model.name`, oldest first. A change stays pending until `save` succeeds."""

    def __init__(self, model_name: str, state_directory: Path) -> None:
        """Load the model and its calibrations, without writing to disk."""
        self.configured_model = load_model(model_name)
        if model_name not in list_bundled_models():
            # Keyed by content, so that calibrations of a replaced model file do not mask the new file.
            model_name = f"file-{zlib.crc32(Path(model_name).expanduser().read_bytes()):08x}"
        self._directory = state_directory / "taught" / model_name
        self._cache = FittedModelCache(self._directory / CACHE_FILENAME)
        self.calibrations: tuple[UserCalibration, ...] = ()
        self.load_errors: dict[Path, EmosenseError] = {}  # of the files that are not quarantined yet
        self._dirty_numbers: set[int] = set()  # of the files to write or delete
        self._is_reset_pending = False
        self._base_models = {_compute_base_checksum(self.configured_model.file): self.configured_model}
        self._last_number = 0
        self._load_calibrations()

    @property
    def catalog(self) -> CalibrationCatalog:
        return CalibrationCatalog(self.calibrations, self.configured_model)

    def build_model(self, primary: ExpressionModel | None = None) -> ExpressionModel:
        """Return the model that applies every calibration: from the cache, or else by fitting it.

        `primary` is the configured model with its own calibrations, if the caller has fitted it already.
        """
        if not self.calibrations:
            return primary or self.configured_model
        fingerprint = self._compute_fingerprint()
        if not primary and (cached_model := self._cache.load_model(fingerprint)):
            return cached_model
        model = self._fit_model(primary)
        self._cache.store_model(model, fingerprint)
        return model

    def _compute_fingerprint(self) -> str:
        """Return a hash of all inputs of `_fit_model`, including the release that fits it."""
        checksums = {model: checksum for checksum, model in self._base_models.items()}
        inputs: list[object] = [version("emosense"), checksums[self.configured_model]]
        for calibration in self.calibrations:
            rows = [(label, features.tobytes()) for label, features in calibration.features.items()]
            inputs.append((checksums[calibration.base_model], rows))
        return hashlib.sha256(msgspec.msgpack.encode(inputs)).hexdigest()

    def _fit_model(self, primary: ExpressionModel | None) -> ExpressionModel:
        newest_first = dict.fromkeys(calibration.base_model for calibration in reversed(self.calibrations))
        models_by_base: dict[ExpressionModel, ExpressionModel] = {
            model: apply_calibrations(model, self.list_features(model))
            for model in newest_first
            if not (primary and model is self.configured_model)
        }
        primary = primary or models_by_base.pop(self.configured_model, self.configured_model)
        return MultiNetworkModel(primary, list(models_by_base.values())) if models_by_base else primary

    def list_features(
        self, model: ExpressionModel, excluded_number: int | None = None
    ) -> list[FeaturesByLabel]:
        """Return the features of each calibration that `model` recorded, oldest first."""
        return [
            calibration.features
            for calibration in self.calibrations
            if calibration.base_model is model and calibration.number != excluded_number
        ]

    def add(
        self,
        features: FeaturesByLabel,
        base_model: PersonalizableModel,
        accuracy_before: float,
        accuracy_after: float,
    ) -> None:
        self._last_number += 1
        date = datetime.now(UTC).replace(microsecond=0)
        record = CalibrationRecord(1, date, accuracy_before, accuracy_after)
        self.calibrations += (UserCalibration(self._last_number, record, features, base_model),)
        self._dirty_numbers.add(self._last_number)

    def remove(self, number: int) -> None:
        removed = self.catalog.find_calibration(number)
        self.calibrations = tuple(each for each in self.calibrations if each is not removed)
        self._dirty_numbers.add(number)
        self._cache.discard_pending_model()

    def remove_all(self) -> None:
        """Also removes other models' calibrations and corrupt files: they are unlisted personal data."""
        self.calibrations, self.load_errors, self._dirty_numbers = (), {}, set()
        self._is_reset_pending = True
        self._cache.discard_pending_model()

    def save(self) -> None:
        """Write the pending changes and quarantine the corrupt files. Raises StorageError."""
        if self._is_reset_pending:
            files.remove_directory(self._directory.parent)
            self._is_reset_pending = False
        if self._dirty_numbers or not self.calibrations:
            self._cache.remove_file()
        by_number = {calibration.number: calibration for calibration in self.calibrations}
        # Newest first: a replacement is written before its predecessor is deleted, and after a power loss,
        # each remaining legacy file still has the predecessors that are needed to split it.
        for number in sorted(self._dirty_numbers, reverse=True):
            path = self._directory / f"{number:06}.npz"
            if number in by_number:
                write_model_file(_build_model_file(by_number[number]), path, files.PRIVATE_FILE_MODE)
            else:
                files.remove_file(path)
            self._dirty_numbers.remove(number)
        for path in list(self.load_errors):
            files.quarantine_file(path)
            del self.load_errors[path]
        self._cache.save()

    def flush(self, health: StorageHealth) -> None:
        """Call `save`, and report a failure or a corrupt file to `health` instead of raising."""
        try:
            self.save()
        except StorageError as error:
            message = f"a change to the lessons is applied, but may not survive a restart: {error}"
            health.report_fault(self, StorageError(message))
        else:
            health.report_ok(self)
        health.check_corruption(
            self._directory / FILE_PATTERN, "that lesson is not in use", CORRUPTION_REMEDY
        )

    def _load_calibrations(self) -> None:
        used_numbers = (int(path.name[:6]) for path in self._directory.glob(f"{FILE_PATTERN}*"))
        self._last_number = max(used_numbers, default=0)
        earlier_keys = _get_feature_keys(get_calibration_features(self.configured_model.file))
        array_cache: ArrayCache = {}  # the files repeat their base model
        for path in sorted(self._directory.glob(FILE_PATTERN)):
            try:
                calibration = self._read_calibration(path, earlier_keys, array_cache)
            except EmosenseError as error:
                self.load_errors[path] = error
                continue
            earlier_keys |= _get_feature_keys(calibration.features)
            if calibration.features:
                self.calibrations += (calibration,)

    def _read_calibration(
        self, path: Path, earlier_keys: set[FeatureKey], array_cache: ArrayCache
    ) -> UserCalibration:
        """Return the calibration in `path`. A legacy file's features exclude those in `earlier_keys`."""
        file, number = read_model_file(path, array_cache), int(path.stem)
        try:
            features, checksum = get_calibration_features(file), _compute_base_checksum(file)
            record = msgspec.convert(file.meta.get("lesson"), CalibrationRecord | None)
        except (LookupError, ValueError, TypeError, msgspec.ValidationError) as error:
            raise ModelError(f"{path}: not a valid calibration file ({error})") from error
        if checksum not in self._base_models:
            self._base_models[checksum] = build_model(strip_personalization(file))
        base_model = require_personalizable(self._base_models[checksum])
        if record is None:
            record = CalibrationRecord(1, datetime.fromtimestamp(int(path.stat().st_mtime), UTC))
            features = _exclude_features(features, earlier_keys)
            self._dirty_numbers.add(number)
        return UserCalibration(number, record, features, base_model)


def _build_model_file(calibration: UserCalibration) -> ModelFile:
    file = apply_calibrations(get_base_model(calibration.base_model), [calibration.features]).file
    return file._replace(meta=file.meta | {"lesson": msgspec.to_builtins(calibration.record)})


def _compute_base_checksum(file: ModelFile) -> int:
    """Return a CRC-32 that is equal for files personalized from the same base model."""
    checksum = 0
    for _, array in sorted(strip_personalization(file).arrays.items()):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def _get_feature_keys(features: FeaturesByLabel) -> set[FeatureKey]:
    return {(label, row.tobytes()) for label, rows in features.items() for row in rows}


def _exclude_features(features: FeaturesByLabel, excluded_keys: set[FeatureKey]) -> FeaturesByLabel:
    remaining = {
        label: [row for row in rows if (label, row.tobytes()) not in excluded_keys]
        for label, rows in features.items()
    }
    return {label: np.stack(rows) for label, rows in remaining.items() if rows}
