"""Metrics under adverse conditions: a wrong aspect ratio, dim light and a bowed head."""

import numpy as np

from emosense.models.pretraining.datasets import read_grey_image
from tests.system.scores.attributes import analyze_padded_crops, load_held_out_fairface
from tests.system.scores.images import read_held_out_fairface
from tests.system.scores.real_video import NEGATIVE_LABELS
from tests.system.scores.run_analyze import analyze_images, resize_image

SQUEEZE_FACTOR = 0.69
DIM_GAIN, DIM_NOISE_LEVELS = 0.2, 2
BOWED_PITCH_DEGREES, LEVEL_PITCH_DEGREES = -20, 10


def has_label(faces_by_image, *labels):
    return np.array([bool(faces) and faces[0]["emotion"] in labels for faces in faces_by_image])


def measure_smile_survival(images, transform):
    """Return the fraction of the `images` that are labelled `happy` which remain so under `transform`."""
    smiles = [
        image
        for image, is_happy in zip(images, has_label(analyze_images(images), "happy"), strict=True)
        if is_happy
    ]
    return has_label(analyze_images(map(transform, smiles)), "happy").mean()


def score_conditions(data_directory):
    rng = np.random.default_rng(0)

    def squeeze_image(image):
        return resize_image(image, round(image.shape[1] * SQUEEZE_FACTOR), len(image))

    def dim_image(image):
        return (
            (image * DIM_GAIN + rng.normal(0, DIM_NOISE_LEVELS, image.shape))
            .round()
            .clip(0, 255)
            .astype(np.uint8)
        )

    london = [read_grey_image(path) for path in sorted((data_directory / "london/happy").iterdir())]
    fairface = read_held_out_fairface(data_directory)
    images_by_race = {
        race: [image for image, row in fairface if row["race"] == race] for race in ("Black", "White")
    }
    crops, angles, _ = load_held_out_fairface(data_directory)
    poses = {
        "bowed": angles[:, 1] <= BOWED_PITCH_DEGREES,
        "level": np.abs(angles[:, 1]) < LEVEL_PITCH_DEGREES,
    }
    return {
        "smiles_surviving_a_squeeze": {
            "london": measure_smile_survival(london, squeeze_image),
            "fairface": measure_smile_survival([image for image, _ in fairface[::4]], squeeze_image),
        },
        "smiles_surviving_dim_light": {
            race: measure_smile_survival(images, dim_image) for race, images in images_by_race.items()
        },
        "negative_labels": {
            name: has_label(analyze_padded_crops(crops[is_selected][:1500]), *NEGATIVE_LABELS).mean()
            for name, is_selected in poses.items()
        },
    }
