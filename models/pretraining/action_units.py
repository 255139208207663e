"""The displacements and creases of each facial action unit, and the action units of each expression.

They follow the Facial Action Coding System (Ekman and Friesen 1978). Lengths are in face sizes; the eyes
are 0.4 apart. A displacement is (outwards from the midline, down).
"""

from typing import NamedTuple

# Indices into MediaPipe's mesh: the image's left and right, or one point on the midline.
MESH_REGIONS = {
    "hairline": (10,),
    "forehead": (69, 299),
    "temple": (21, 251),
    "ear": (234, 454),
    "jaw hinge": (132, 361),
    "inner brow": (107, 336),
    "inner brow edge": (55, 285),
    "mid brow": (105, 334),
    "mid brow edge": (52, 282),
    "outer brow": (70, 300),
    "between brows": (9,),
    "nose root": (168,),
    "nose side": (114, 343),
    "upper lid": (159, 386),
    "lower lid": (145, 374),
    "inner eye": (133, 362),
    "outer eye": (33, 263),
    "under eye": (118, 347),
    "cheek": (50, 280),
    "nose tip": (1,),
    "nose wing": (129, 358),
    "fold": (216, 436),
    "jowl": (210, 430),
    "corner": (61, 291),
    "upper lip": (0,),
    "upper lip side": (39, 269),
    "upper seam": (13,),
    "upper seam side": (80, 310),
    "lower lip": (17,),
    "lower lip side": (181, 405),
    "lower seam": (14,),
    "lower seam side": (88, 318),
    "chin boss": (200,),
    "chin": (152,),
    "jaw": (150, 379),
    "jaw side": (172, 397),
}
BROW = ("inner brow", "inner brow edge")
MID_BROW = ("mid brow", "mid brow edge")
UPPER_LIP = ("upper lip", "upper seam")
UPPER_SIDES = ("upper lip side", "upper seam side")
LOWER_LIP = ("lower lip", "lower seam")
LOWER_SIDES = ("lower lip side", "lower seam side")


class Crease(NamedTuple):
    """A Gaussian line between two regions. A positive `depth` darkens the skin by that fraction."""

    start: str
    end: str
    width: float
    depth: float


class ActionUnit(NamedTuple):
    """The effect at an intensity of 1."""

    displacements: dict[str | tuple[str, ...], tuple[float, float]]
    creases: tuple[Crease, ...] = ()


NOSE_FOLD = Crease("nose wing", "fold", 0.016, 0.3)
ACTION_UNITS = {
    "inner brow raiser": ActionUnit(
        {BROW: (-0.004, -0.04), "between brows": (0, -0.028), MID_BROW: (0, -0.014), "forehead": (0, -0.012)},
        (Crease("forehead", "hairline", 0.012, 0.06),),
    ),
    "outer brow raiser": ActionUnit(
        {BROW: (0.003, -0.008), MID_BROW: (0, -0.036), "outer brow": (0, -0.032), "forehead": (0, -0.016)},
        (Crease("forehead", "forehead", 0.01, 0.12),),
    ),
    "brow knitter": ActionUnit(
        {BROW: (-0.02, 0.006), MID_BROW: (-0.014, 0.009), "outer brow": (-0.006, 0.006)},
        (Crease("between brows", "inner brow edge", 0.014, 0.16),),
    ),
    "brow lowerer": ActionUnit(
        {BROW: (-0.008, 0.03), MID_BROW: (-0.005, 0.017), "between brows": (0, 0.02), "forehead": (0, 0.008)},
        (Crease("inner brow edge", "upper lid", 0.022, 0.18),),
    ),
    "lid raiser": ActionUnit(
        {"upper lid": (0, -0.019), "lower lid": (0, 0.004)}, (Crease("inner eye", "outer eye", 0.016, -0.3),)
    ),
    "lid tightener": ActionUnit(
        {"lower lid": (0, -0.013), "upper lid": (0, 0.008), "under eye": (0, -0.008)},
        (Crease("inner eye", "outer eye", 0.016, 0.15),),
    ),
    "lid closer": ActionUnit({"upper lid": (0, 0.04), "lower lid": (0, -0.006)}),
    "cheek raiser": ActionUnit(
        {"lower lid": (0, -0.01), "under eye": (0, -0.018), "cheek": (0.008, -0.024)},
        (Crease("under eye", "nose side", 0.01, 0.1),),
    ),
    "nose wrinkler": ActionUnit(
        {
            BROW: (-0.005, 0.018),
            "nose side": (-0.004, -0.014),
            "nose wing": (0.006, -0.028),
            "nose tip": (0, -0.008),
            "under eye": (-0.004, -0.018),
            "cheek": (0, -0.016),
            "lower lid": (0, -0.01),
            "fold": (0, -0.018),
            "corner": (-0.003, -0.01),
            UPPER_LIP + UPPER_SIDES + LOWER_LIP + LOWER_SIDES: (0, -0.022),
            "chin boss": (0, -0.014),
        },
        (
            NOSE_FOLD,
            Crease("nose root", "nose side", 0.014, 0.22),
            Crease("nose wing", "nose side", 0.012, 0.12),
        ),
    ),
    "upper lip raiser": ActionUnit(
        {
            UPPER_LIP: (0, -0.028),
            UPPER_SIDES: (0.003, -0.032),
            "nose wing": (0.008, -0.016),
            "fold": (0.006, -0.014),
        },
        (NOSE_FOLD,),
    ),
    "corner puller": ActionUnit(
        {
            "corner": (0.042, -0.036),
            UPPER_SIDES: (0.018, -0.012),
            LOWER_SIDES: (0.018, -0.014),
            UPPER_LIP: (0, -0.002),
            LOWER_LIP: (0, -0.004),
            "fold": (0.034, -0.03),
            "cheek": (0.012, -0.02),
            "nose wing": (0.008, -0.007),
            "jowl": (0.018, -0.014),
        },
        (Crease("nose wing", "fold", 0.016, 0.2), Crease("fold", "corner", 0.014, 0.2)),
    ),
    "corner depressor": ActionUnit(
        {"corner": (0.005, 0.028), UPPER_SIDES + LOWER_SIDES: (0.002, 0.006), "jowl": (0.004, 0.012)},
        (Crease("corner", "jowl", 0.014, 0.16),),
    ),
    "chin raiser": ActionUnit(
        {
            "lower lip": (0, -0.022),
            "lower seam": (0, -0.016),
            UPPER_LIP: (0, -0.013),
            "chin boss": (0, -0.028),
            UPPER_SIDES: (0, -0.008),
            LOWER_SIDES: (0, -0.012),
            "chin": (0, -0.008),
        },
        (Crease("lower lip side", "chin boss", 0.02, 0.14),),
    ),
    "lip stretcher": ActionUnit(
        {
            "corner": (0.034, 0.016),
            UPPER_SIDES: (0.015, 0.004),
            LOWER_SIDES: (0.018, 0.008),
            "jowl": (0.02, 0.012),
            "fold": (0.018, 0.006),
        },
        (Crease("fold", "jowl", 0.014, 0.13),),
    ),
    "lip presser": ActionUnit(
        {
            ("upper lip", "upper lip side"): (-0.004, 0.018),
            ("lower lip", "lower lip side"): (-0.004, -0.026),
            "corner": (-0.012, 0.002),
            "chin boss": (0, -0.012),
        },
    ),
    "lower lip depressor": ActionUnit({LOWER_LIP + LOWER_SIDES: (0.002, 0.034), "chin boss": (0, 0.012)}),
    "jaw dropper": ActionUnit(
        {
            LOWER_LIP: (0, 0.13),
            LOWER_SIDES: (-0.01, 0.108),
            "corner": (-0.02, 0.052),
            "chin boss": (0, 0.12),
            "chin": (0, 0.11),
            "jaw": (-0.008, 0.08),
            "jaw side": (-0.008, 0.04),
            "jowl": (-0.012, 0.065),
            "fold": (-0.01, 0.026),
            UPPER_LIP: (0, -0.004),
        },
    ),
}

# An expression is one variant of the upper face and one of the lower. A variant gives each action unit's
# typical intensity; an empty one leaves that half neutral, and one listed twice is drawn twice as often.
Intensities = dict[str, float]
_BROWS_UP: Intensities = {"inner brow raiser": 1.1, "outer brow raiser": 1.3}
_OBLIQUE_BROWS: Intensities = {"inner brow raiser": 1, "brow knitter": 1.1}
_FROWN: Intensities = {"brow lowerer": 1.5, "brow knitter": 1.3}
EXPRESSIONS: dict[str, tuple[list[Intensities], list[Intensities]]] = {
    # Movements that are not expressions: blinking, looking down and speech.
    "neutral": (
        [{}, {}, {}, {"lid closer": 1.2}, {"lid closer": 0.6}, {"lid tightener": 0.5}],
        [
            {},
            {},
            {"jaw dropper": 0.4},
            {"jaw dropper": 0.25, "lower lip depressor": 0.6},
            {"lip presser": 0.4},
        ],
    ),
    "happy": (
        [{}, {"cheek raiser": 1.1}, {"cheek raiser": 0.7}],
        [
            {"corner puller": 0.7},
            {"corner puller": 1.1},
            {"corner puller": 1.3, "upper lip raiser": 0.5, "lower lip depressor": 1},
        ],
    ),
    "surprise": (
        [_BROWS_UP | {"lid raiser": 1}, _BROWS_UP | {"lid raiser": 1}, _BROWS_UP | {"lid raiser": 0.4}],
        [{"jaw dropper": 0.3}, {"jaw dropper": 0.7}, {"jaw dropper": 1.3}],
    ),
    "sad": (
        [
            _OBLIQUE_BROWS,
            _OBLIQUE_BROWS | {"lid closer": 0.3},
            _OBLIQUE_BROWS | {"lid tightener": 0.9, "brow knitter": 1.4},
            {"inner brow raiser": 0.5, "brow knitter": 0.9, "lid closer": 0.3},
        ],
        [
            {},
            {"corner depressor": 1.1},
            {"corner depressor": 1.2, "chin raiser": 1.1},
            {"corner depressor": 0.8, "chin raiser": 1.1},
            {"corner depressor": 0.9},
            {"corner depressor": 1.2, "jaw dropper": 0.2},
        ],
    ),
    "anger": (
        [
            _FROWN,
            _FROWN | {"lid tightener": 1.2},
            _FROWN | {"lid tightener": 1.2, "cheek raiser": 0.6},
            _FROWN | {"lid raiser": 0.7},
        ],
        [
            {},
            {"lip presser": 1.2},
            {"lip presser": 1.2, "chin raiser": 1},
            {"lip presser": 1, "chin raiser": 0.5},
            {"lip presser": 0.9, "chin raiser": 1.1, "corner depressor": 0.6},
            {"lip presser": 0.6, "upper lip raiser": 0.4, "lower lip depressor": 0.9},
            {"upper lip raiser": 0.6, "lower lip depressor": 1.1, "jaw dropper": 0.4},
        ],
    ),
    "disgust": (
        [
            {"lid tightener": 0.8},
            {"brow knitter": 0.8, "brow lowerer": 0.6, "lid tightener": 1, "cheek raiser": 0.7},
        ],
        [
            {"nose wrinkler": 1.6},
            {"nose wrinkler": 1.5, "chin raiser": 0.5, "corner depressor": 0.6},
            {"nose wrinkler": 1.3, "upper lip raiser": 1.1},
            {
                "nose wrinkler": 0.8,
                "upper lip raiser": 1.4,
                "lower lip depressor": 0.8,
                "corner depressor": 0.6,
            },
        ],
    ),
    "fear": (
        [
            _OBLIQUE_BROWS | {"outer brow raiser": 0.6, "lid raiser": 1.2},
            _OBLIQUE_BROWS | {"lid raiser": 1.1},
            {"inner brow raiser": 0.6, "brow knitter": 1, "lid raiser": 0.7},
        ],
        [
            {"lip stretcher": 1.2, "lower lip depressor": 1},
            {"lip stretcher": 0.7, "lower lip depressor": 0.7},
            {"lip stretcher": 1, "lower lip depressor": 0.8, "jaw dropper": 0.5},
            {"lip stretcher": 0.4, "jaw dropper": 0.4},
            {"lip stretcher": 0.3, "lower lip depressor": 0.5},
            {"lip stretcher": 0.5, "lower lip depressor": 0.6, "upper lip raiser": 0.4, "jaw dropper": 0.8},
        ],
    ),
    "yawn": (
        [
            {"lid closer": 1.2},
            {"lid closer": 0.6, "lid tightener": 1},
            {"lid closer": 0.4},
            {"lid closer": 1, "brow knitter": 0.8, "brow lowerer": 0.5, "cheek raiser": 0.8},
            {"lid closer": 1, "inner brow raiser": 0.6},
        ],
        [{"jaw dropper": 1.9}, {"jaw dropper": 1.7, "upper lip raiser": 0.6}],
    ),
}
