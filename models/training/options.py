"""The training options of each method. The field names are the public keys of `--option KEY=VALUE`."""

from collections.abc import Mapping
from typing import Annotated, Literal, get_args, get_origin

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import FieldInfo, fields

from emosense.common.errors import UsageError
from emosense.common.validation import validate_table

Fraction = Annotated[float, Meta(ge=0, le=1)]
ExampleCount = Annotated[int, Meta(ge=0, le=1_000_000)]
ComponentCount = Annotated[int, Meta(ge=0, le=2000)]


class CommonOptions(Struct, frozen=True):
    balance: Fraction = 1.0  # 0 weights all examples equally; 1 weights all labels equally
    precision: Fraction = 0.7  # the target precision of predictions that are not `unsure`
    most: ExampleCount = 0  # the maximum examples per label, sampled at random; 0: no limit


class DefaultOptions(CommonOptions, frozen=True):
    precision: Fraction = 0.8


class HierarchyOptions(CommonOptions, frozen=True):
    classifier: Literal["svm", "nearest"] = "svm"
    components: ComponentCount = 0  # 0: one per 50 examples, from 80 to 400


class FisherfaceOptions(HierarchyOptions, frozen=True):
    size: Annotated[int, Meta(ge=6, le=128)] = 32


class IcaOptions(CommonOptions, frozen=True):
    features: Literal["ica", "pca", "grey"] = "ica"
    classifier: Literal["rbf", "mlp", "nearest"] = "rbf"
    components: Annotated[int, Meta(ge=1, le=2000)] = 200
    keep: Annotated[int, Meta(ge=0, le=4200)] = 0  # selected features; 0: 75 components, or 1,000 pixels
    units: Annotated[int, Meta(ge=0, le=1000)] = 0  # hidden units; 0: 40 for an MLP, 300 for an RBF network


class EdgeGridOptions(CommonOptions, frozen=True):
    classifier: Literal["mlp", "regression"] = "mlp"
    units: Annotated[int, Meta(ge=1, le=1000)] = 10


class BowOptions(CommonOptions, frozen=True):
    sift: Literal["dense", "keypoints"] = "dense"
    words: Annotated[int, Meta(ge=2, le=1000)] = 100
    size: Annotated[int, Meta(ge=0, le=512)] = 0  # 0: 64 for dense descriptors, 256 for keypoints

    def __post_init__(self) -> None:
        if 0 < self.size < 32:
            raise ValueError(f"size = {self.size} is not allowed; use 0, or an integer from 32 to 512")


class VladOptions(BowOptions, frozen=True):
    words: Annotated[int, Meta(ge=2, le=256)] = 40


class MotionOptions(Struct, frozen=True):
    classifier: Literal["svm", "mlp"] = "svm"
    regions: Literal["annealed", "template"] = "annealed"
    relation: Literal["difference", "ratio"] = "difference"
    false_accepts: Annotated[float, Meta(ge=0, le=0.5)] = 0.01


MethodOptions = CommonOptions | MotionOptions

OPTION_TYPES: dict[str, type[MethodOptions]] = {
    "default": DefaultOptions,
    "fisherface": FisherfaceOptions,
    "fisher-hierarchy": HierarchyOptions,
    "ica": IcaOptions,
    "edge-grid": EdgeGridOptions,
    "bow": BowOptions,
    "vlad": VladOptions,
    "motion": MotionOptions,
}


def convert_options(method: str, raw_options: Mapping[str, str]) -> MethodOptions:
    """Return the typed options of `method`. Raises UsageError for an unknown method, key or value."""
    if method not in OPTION_TYPES:
        raise UsageError(f"unknown method {method!r}; choose from {', '.join(OPTION_TYPES)}")
    values = {key: text.strip().lower() for key, text in raw_options.items()}
    try:
        validate_table(values, OPTION_TYPES[method], noun="option")
        options: MethodOptions = msgspec.convert(values, OPTION_TYPES[method], strict=False)
    except (UsageError, msgspec.ValidationError) as error:
        raise UsageError(f"{method}: {error}") from None
    return options


def describe_options() -> str:
    """Return help text: a line of common options, then a line per method, with the default values first."""
    common_names = {field.name for field in fields(CommonOptions)}
    rows = {"all but motion": list(fields(CommonOptions))}
    rows |= {
        method: [field for field in fields(option_type) if field.name not in common_names]
        for method, option_type in OPTION_TYPES.items()
    }
    return "\n".join(f"{name:<17}{' '.join(map(_format_option, row))}" for name, row in rows.items() if row)


def _format_option(field: FieldInfo) -> str:
    choices = get_args(field.type) if get_origin(field.type) is Literal else [str(field.default)]
    return f"{field.name}={'|'.join(choices)}"
