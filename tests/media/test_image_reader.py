import os
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from emosense.common.errors import EmosenseError
from emosense.media.file_types import detect_media_type, walk_files
from emosense.media.image_reader import configure_pillow, read_colour_image, read_image
from emosense.media.orientation import Orientation

GRADIENT = np.add.outer(np.linspace(0, 60, 48), np.linspace(0, 195, 64)).astype(np.uint8)
GRADIENT_IMAGE = Image.fromarray(GRADIENT)


def assert_decodes_to_gradient(path, tolerance=2):
    pixels = read_image(path)
    assert pixels.dtype == np.uint8 and pixels.flags.c_contiguous and pixels.shape == GRADIENT.shape
    assert np.abs(pixels.astype(int) - GRADIENT).mean() <= tolerance
    assert np.abs(read_colour_image(path).mean(2) - GRADIENT).mean() <= tolerance
    assert detect_media_type(path) == "image"


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *(
            ("RGB", f"a.{suffix}")
            for suffix in ("jpg", "JPG", "png", "bmp", "ppm", "webp", "tiff", "avif", "jp2")
        ),
        ("RGBA", "a.png"),
        ("RGBA", "a.webp"),
        ("LA", "a.png"),
        ("P", "a.png"),
        ("P", "a.gif"),
        ("CMYK", "a.jpg"),
        ("CMYK", "a.tif"),
        ("L", "写真 Ω.png"),
        ("L", os.fsdecode(b"caf\xe9.png")),
    ],
)
def test_every_format_decodes_to_same_pixels(tmp_path, mode, name):
    GRADIENT_IMAGE.convert(mode).save(tmp_path / name)
    assert_decodes_to_gradient(tmp_path / name)


@pytest.mark.parametrize(
    "pixels",
    [GRADIENT.astype(np.uint16) * 257, GRADIENT.astype(np.uint16) * 16, GRADIENT.astype(np.float32) / 255],
    ids=["16 bits", "12 bits", "floats"],
)
def test_high_bit_depth_is_scaled_to_8_bits(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.tiff")
    assert_decodes_to_gradient(tmp_path / "a.tiff", tolerance=0)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize(
    ("orientation", "stored_pixels"),
    [
        (2, GRADIENT[:, ::-1]),
        (3, GRADIENT[::-1, ::-1]),
        (4, GRADIENT[::-1]),
        (5, GRADIENT.T),
        (7, GRADIENT[::-1, ::-1].T),
        (6, np.rot90(GRADIENT)),
        (8, np.rot90(GRADIENT, -1)),
    ],
)
def test_exif_orientation_is_applied(tmp_path, suffix, orientation, stored_pixels):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for mode in ("L", "RGB"):
        Image.fromarray(stored_pixels).convert(mode).save(path := tmp_path / f"a.{suffix}", exif=exif)
        assert_decodes_to_gradient(path)
    camera_orientation = Orientation(90, mirror=True)
    expected_pixels = camera_orientation.apply(read_colour_image(path))
    assert np.array_equal(read_colour_image(path, camera_orientation), expected_pixels)


@pytest.fixture
def heic_path(tmp_path):
    """A portrait image that is stored rotated, as an iPhone stores it."""
    exif = Image.Exif()
    exif[0x0112] = 6
    heif_file = pillow_heif.from_pillow(Image.fromarray(np.rot90(GRADIENT)).convert("RGB"))
    heif_file.save(tmp_path / "IMG.HEIC", quality=90, exif=exif.tobytes())
    return tmp_path / "IMG.HEIC"


def test_heic_is_decoded_upright_without_registering_a_plugin(heic_path):
    assert_decodes_to_gradient(heic_path)
    assert "HEIF" not in Image.OPEN
    heic_path.write_bytes(heic_path.read_bytes()[:-40])
    with pytest.raises(EmosenseError, match=r"IMG\.HEIC: truncated or corrupt"):
        read_image(heic_path)


def test_heic_error_names_missing_library(heic_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(EmosenseError, match=r"IMG\.HEIC: HEIC needs pillow-heif"):
        read_image(heic_path)


@pytest.mark.parametrize("name", ["a.jpg", "a.mp4", "a"])
def test_signature_takes_precedence_over_suffix(tmp_path, name):
    GRADIENT_IMAGE.save(tmp_path / name, "PNG")
    assert_decodes_to_gradient(tmp_path / name)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "bmp", "gif"])
def test_truncated_image_error_names_file(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(EmosenseError, match=rf"a\.{suffix}: .*corrupt"):
        read_image(path)


@pytest.mark.parametrize(
    ("contents", "expected_cause"),
    [(b"", "empty"), (b"words", "not an image"), (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "corrupt")],
)
def test_non_image_is_rejected_with_cause(tmp_path, contents, expected_cause):
    (tmp_path / "a.jpg").write_bytes(contents)
    with pytest.raises(EmosenseError, match=expected_cause):
        read_image(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [15_000, 100_000])
def test_oversized_image_is_rejected_from_header(tmp_path, side):
    GRADIENT_IMAGE.save(path := tmp_path / "a.png")
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    contents = path.read_bytes()
    path.write_bytes(contents[:12] + header + struct.pack(">I", zlib.crc32(header)) + contents[33:])
    configure_pillow()
    with pytest.raises(EmosenseError, match="limit of 210 megapixels"):
        read_image(path)


def test_walk_files_sorts_naturally_and_skips_hidden_files_and_cycles(tmp_path):
    for name in ("f10.png", "f2.png", "._f2.png", ".git/x.png", "__MACOSX/x.png", "sub/a.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/up").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.png")
    assert [str(path.relative_to(tmp_path)) for path in walk_files(tmp_path)] == [
        "f2.png",
        "f10.png",
        "sub/a.png",
    ]
