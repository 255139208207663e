"""Datasets stored as directory trees: a subdirectory per label, or CK+, KDEF and JAFFE as distributed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from emosense.appliance.batch.console import FailureLog, pluralize, print_stderr
from emosense.appliance.batch.datasets.items import DatasetItem, parse_split_name
from emosense.appliance.batch.datasets.raf_affectnet import RAF_CODES, RAF_IMAGE_PATTERN, read_affectnet_crops
from emosense.common.errors import EmosenseError
from emosense.media.file_types import detect_media_type, walk_files
from emosense.models.classification.label_aliases import normalize_label
from emosense.models.classification.labels import LABELS, NEUTRAL

CK_FRAME_PATTERN = re.compile(r"(S\d{3})_\d{3}_\d{8}")
CK_CODES = ("neutral", "anger", "contempt", "disgust", "fear", "happy", "sad", "surprise")
# In both, group 1 is the person and group 2 a key of FILENAME_CODES. KDEF's group 3 is the camera angle.
KDEF_PATTERN = re.compile(r"[AB]([FM]\d\d)(AF|AN|DI|HA|NE|SA|SU)(S|[HF][LR])\.", re.I)
JAFFE_PATTERN = re.compile(r"([A-Z]{2})[.-](AN|DI|FE|HA|NE|SA|SU)\d\.\d+\.", re.I)
# Directory names that are never labels.
WRAPPER_PATTERN = re.compile(
    r"images?|imgs?|pictures|photos|data|data[ _-]?sets?|archive|aligned|original", re.I
)
FILENAME_CODES = {"AF": "fear", "FE": "fear", "AN": "anger", "DI": "disgust"}
FILENAME_CODES |= {"HA": "happy", "NE": "neutral", "SA": "sad", "SU": "surprise"}


def read_directory(directory: Path, clips: bool, failures: FailureLog) -> list[DatasetItem]:
    """With `clips`, each video and each subdirectory of frames in a label's directory is one item."""
    images: list[Path] = []
    videos: list[Path] = []
    ckplus_labels: list[Path] = []
    affectnet_labels: list[Path] = []
    for path in walk_files(directory):
        if isinstance(path, EmosenseError):
            failures.add(path)
        elif CK_FRAME_PATTERN.match(path.name) and path.name.endswith("_emotion.txt"):
            ckplus_labels.append(path)
        elif path.name.endswith("_exp.npy"):
            affectnet_labels.append(path)
        elif media_type := detect_media_type(path):
            (images if media_type == "image" else videos).append(path)
    if ckplus_labels:
        items = list(_read_ckplus(ckplus_labels, images, clips, failures))
    elif affectnet_labels:
        items = list(read_affectnet_crops(affectnet_labels))
    else:
        items = list(_label_by_filename(directory, images))
        items = items or list(_label_by_directory(directory, images, videos, clips))
    if videos and not clips:
        print_stderr(f"skipped {pluralize(len(videos), 'video')}: only the motion method reads videos")
    return items


def _read_ckplus(
    label_paths: list[Path], images: list[Path], clips: bool, failures: FailureLog
) -> Iterator[DatasetItem]:
    """A CK+ sequence starts with a neutral face, and its label file describes the last frame."""
    frames_by_sequence = defaultdict(list)
    for path in images:
        frames_by_sequence[path.name[:8]].append(path)
    for label_path in label_paths:
        try:
            label = CK_CODES[int(float(label_path.read_text("utf-8-sig")))]
        except (OSError, ValueError, IndexError, OverflowError):
            failures.add(EmosenseError(f"{label_path}: expected a CK+ emotion code from 0 to 7"))
            continue
        frames, person = frames_by_sequence[label_path.name[:8]], label_path.name[:4]
        if not frames:
            failures.add(EmosenseError(f"{label_path}: its frames are missing; unpack the images beside it"))
        elif clips:
            yield DatasetItem(tuple(frames), label, person, annotation_files=(label_path,))
        else:
            yield DatasetItem(frames[0], NEUTRAL, person, annotation_files=(label_path,))
            yield DatasetItem(frames[-1], label, person, annotation_files=(label_path,))


def _label_by_filename(directory: Path, images: list[Path]) -> Iterator[DatasetItem]:
    """Yield KDEF's frontal images or JAFFE's images, whose file names encode the label.

    Yield nothing if the files were sorted into other directories, whose names then take precedence.
    """
    matches = {path: match for path in images if (match := _match_coded_filename(path))}
    is_original_layout = all(
        path.parent == directory
        or re.fullmatch(rf"[AB]{match[1]}|jaffe.*|kdef|{WRAPPER_PATTERN.pattern}", path.parent.name, re.I)
        for path, match in matches.items()
    )
    if is_original_layout and 2 * len(matches) > len(images):
        for path, match in matches.items():
            if match.re is JAFFE_PATTERN or match[3].upper() == "S":
                yield DatasetItem(path, FILENAME_CODES[match[2].upper()], match[1].upper())


def _label_by_directory(
    directory: Path, images: list[Path], videos: list[Path], clips: bool
) -> Iterator[DatasetItem]:
    """Yield the items of the layout `[wrapper/][split/]label/[person or clip/]file`."""
    frames_by_clip: dict[Path, list[DatasetItem]] = defaultdict(list)
    files, video_set, root_depth = images + videos if clips else images, set(videos), len(directory.parts)
    parsed = {parent: _extract_split(parent.parts[root_depth:]) for parent in {path.parent for path in files}}
    wrapper_depth = _count_wrapper_levels({names for _, names in parsed.values() if names})
    unlabelled_count = 0
    for path in files:
        split, names = parsed[path.parent]
        if not (names := names[wrapper_depth:]):
            unlabelled_count += 1
            continue
        person_match = CK_FRAME_PATTERN.match(path.name) or _match_coded_filename(path)
        person = person_match[1].upper() if person_match else names[1] if len(names) > 1 else None
        if raf_match := names[0] in RAF_CODES and RAF_IMAGE_PATTERN.match(path.name):
            item = DatasetItem(path, RAF_CODES[names[0]], None, split, cropped=bool(raf_match[2]))
        else:
            item = DatasetItem(path, normalize_label(names[0]), person, split)
        if clips and len(names) > 1 and path not in video_set:
            frames_by_clip[path.parent].append(item)
        else:
            yield item
    for items in frames_by_clip.values():
        yield items[0]._replace(source=tuple(item.source for item in items if isinstance(item.source, Path)))
    if 0 < unlabelled_count < len(files):
        print_stderr(f"skipped {pluralize(unlabelled_count, 'file')} outside the label directories")


def _extract_split(names: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """Return the split among the path components `names`, and the other components from the label on."""
    for index, name in enumerate(names):
        if split := parse_split_name(name):
            is_label_first = index > 0 and (
                normalize_label(names[index - 1]) in LABELS or index == len(names) - 1
            )
            remaining = (names[index - 1], *names[index + 1 :]) if is_label_first else names[index + 1 :]
            return split, tuple(name for name in remaining if not parse_split_name(name))
    return None, names


def _count_wrapper_levels(paths: set[tuple[str, ...]]) -> int:
    """Return how many leading components of `paths` come before the label directories."""
    depth = 0
    while names := {path[depth] for path in paths if len(path) > depth}:
        descendants = {normalize_label(name) for path in paths for name in path[depth + 1 :]}
        is_parent_of_labels = (
            len(names) == 1
            and not descendants.isdisjoint(LABELS)
            and normalize_label(min(names)) not in LABELS
        )
        if not (is_parent_of_labels or all(WRAPPER_PATTERN.fullmatch(name) for name in names)):
            break
        depth += 1
    return depth


def _match_coded_filename(path: Path) -> re.Match[str] | None:
    return KDEF_PATTERN.match(path.name) or JAFFE_PATTERN.match(path.name)
