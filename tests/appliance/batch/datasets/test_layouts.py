"""Listing a dataset decodes no image, so the fixtures are empty files with each dataset's file names."""

import numpy as np
import pytest

from emosense.appliance.batch.console import FailureLog
from emosense.appliance.batch.datasets.loader import find_items
from emosense.common.errors import EmosenseError, UsageError
from tests.support.files import save_image

VOTES_CSV = """file,neutral,happy,surprise,sad,anger,disgust,fear,contempt,unknown,not_a_face,copy_of_train
train/0.jpg,6,2,0,0,0,0,0,0,2,0,0
train/1.jpg,0,5,5,0,0,0,0,0,0,0,0
train/2.jpg,0,0,0,0,0,0,0,0,0,10,0
valid/clear.jpg,1,0,0,9,0,0,0,0,0,0,0
valid/copy.jpg,10,0,0,0,0,0,0,0,0,0,1
valid/tie.jpg,5,5,0,0,0,0,0,0,0,0,0
valid/tie-with-unknown.jpg,5,0,0,0,0,0,0,0,5,0,0
valid/unknown.jpg,4,0,0,0,0,0,0,0,6,0,0
"""
FERPLUS_CSV = """Usage,Image name,neutral,happiness,surprise,sadness,anger,disgust,fear,contempt,unknown,NF
Training,fer0000000.png,0,0,0,0,0,0,0,10,0,0
Training,,0,0,0,0,0,0,0,0,0,10
PrivateTest,fer0000002.png,0,9,1,0,0,0,0,0,0,0
"""


def make_fer2013_csv(*rows):
    lines = (f"{code},{' '.join([str(n)] * 48 * 48)},{usage}\n" for n, (code, usage) in enumerate(rows))
    return "emotion,pixels,Usage\n" + "".join(lines)


@pytest.fixture
def write_files(tmp_path):
    """Returns a function that creates the empty files `names`, and `KEY.csv` for each keyword argument."""

    def write_files(*names, **csv_texts):
        for name, text in (dict.fromkeys(names, "") | {f"{n}.csv": t for n, t in csv_texts.items()}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        return tmp_path

    return write_files


def list_items(path, **options):
    failures = FailureLog()
    items = find_items(path, failures, **options)
    assert not failures.count
    return items


def list_labels(path, **options):
    return [item.label for item in list_items(path, **options)]


def test_label_directories_are_normalized_and_other_files_ignored(write_files):
    dataset = write_files(
        "Happy/a.jpg", "happiness/b.PNG", "angry/c.jpg", "3_Sadness/d.jpg", "Wink/e.jpg", "wink/f.jpg"
    )
    write_files("Happy/Thumbs.db", "Happy/._a.jpg", "README.txt", "cover.jpg", "notes/x.txt", ".cache/x.jpg")
    assert sorted(list_labels(dataset)) == ["Wink", "Wink", "anger", "happy", "happy", "sad"]
    assert list_labels(dataset, labels=["Angry", "sad"]) == ["sad", "anger"]
    with pytest.raises(UsageError, match="has no fear"):
        list_items(dataset, labels=["fear"])


def test_person_is_parsed_from_the_file_name_or_the_directory(write_files):
    dataset = write_files(
        "happy/S010_006_00000015.png", "happy/BF01HAS.JPG", "sad/KA.SA1.33.tiff", "sad/ann/1.jpg", "sad/x.jpg"
    )
    assert [item.person for item in list_items(dataset)] == ["F01", "S010", "KA", "ann", None]


def test_directory_labels_override_file_name_labels(write_files):
    assert list_labels(write_files("female/AF01HAS.JPG", "male/AM01HAS.JPG")) == ["female", "male"]


def test_single_label_directory_overrides_file_name_labels(write_files):
    assert list_labels(write_files("wink/AF01HAS.JPG")) == ["wink"]


def test_default_split_depends_on_scoring(write_files):
    dataset = write_files("train/happy/a.jpg", "val/fear/a.jpg", "test/sad/a.jpg")
    assert (list_labels(dataset), list_labels(dataset, scoring=True)) == (["happy"], ["sad"])
    assert (list_labels(dataset, split="valid"), len(list_labels(dataset, split="all"))) == (["fear"], 3)
    with pytest.raises(UsageError, match="no parts"):
        list_items(dataset / "train", split="test")


def test_clips_are_videos_and_directories_of_frames(write_files):
    dataset = write_files("happy/one/f10.png", "happy/one/f9.png", "neutral/idle.avi")
    video, frames = list_items(dataset, clips=True)
    assert [path.name for path in frames.source] == ["f9.png", "f10.png"]
    assert (video.source.name, video.label) == ("idle.avi", "neutral")
    assert list_labels(dataset) == ["happy", "happy"]


def test_ckplus_as_distributed(write_files):
    dataset = write_files(
        *(f"cohn-kanade-images/S005/00{s}/S005_00{s}_0000000{f}.png" for s in (1, 2) for f in (1, 2, 3))
    )
    write_files("Emotion/S005/001/.DS_Store", "FACS/S005/001/S005_001_00000003_facs.txt")
    (dataset / "Emotion/S005/001/S005_001_00000003_emotion.txt").write_text("   3.0000000e+00\n")
    images = [(item.source.name[-5], item.label, item.person) for item in list_items(dataset)]
    assert images == [("1", "neutral", "S005"), ("3", "disgust", "S005")]
    assert [(len(item.source), item.label) for item in list_items(dataset, clips=True)] == [(3, "disgust")]


def test_kdef_as_distributed(write_files):
    dataset = write_files(
        "KDEF/AF01/AF01AFS.JPG", "KDEF/AF01/AF01AFHL.JPG", "KDEF/BM02/BM02SUS.JPG", "AKDEF/FAFS.JPG"
    )
    assert [(item.label, item.person) for item in list_items(dataset)] == [
        ("fear", "F01"),
        ("surprise", "M02"),
    ]


@pytest.mark.parametrize("directory", ["", "jaffedbase/"])
def test_jaffe_as_distributed(write_files, directory):
    dataset = write_files(f"{directory}KA.FE1.45.tiff", f"{directory}YM.NE2.50.tiff", "README_FIRST.txt")
    assert [(item.label, item.person) for item in list_items(dataset)] == [("fear", "KA"), ("neutral", "YM")]


def test_fer2013_pixels_and_splits_are_parsed(write_files):
    dataset = write_files(fer2013=make_fer2013_csv((0, "Training"), (3, "PublicTest"), (6, "PrivateTest")))
    assert (list_labels(dataset), list_labels(dataset / "fer2013.csv", split="valid")) == (
        ["anger"],
        ["happy"],
    )
    (item,) = list_items(dataset, scoring=True)
    assert item.cropped and item.label == "neutral" and item.read_pixels().tolist() == [[2] * 48] * 48


def test_ferplus_reads_pixels_from_the_matching_fer2013_row(write_files):
    dataset = write_files(fer2013new=FERPLUS_CSV)
    with pytest.raises(EmosenseError, match=r"put fer2013\.csv"):
        list_items(dataset)
    write_files(fer2013=make_fer2013_csv((0, "Training"), (0, "Training"), (0, "PrivateTest")))
    assert [(item.label, item.read_pixels()[0, 0]) for item in list_items(dataset, split="all")] == [
        ("contempt", 0),
        ("happy", 2),
    ]


def test_ferplus_with_generated_image_files(write_files):
    dataset = write_files(**{"FER2013Valid/label": 'fer0028638.png,"(0, 0, 48, 48)",1,0,0,0,9,0,0,0,0,0\n'})
    (item,) = list_items(write_files("FER2013Valid/fer0028638.png"), scoring=True)
    assert (item.source, item.label, item.split) == (
        dataset / "FER2013Valid/fer0028638.png",
        "anger",
        "valid",
    )


@pytest.mark.parametrize(
    "text",
    [
        VOTES_CSV,
        "\ufeff" + VOTES_CSV.replace("\n", "\r\n"),
        VOTES_CSV.replace(",", ";"),
        "FER+\n\n" + VOTES_CSV + ",,,\n",
    ],
    ids=["clean", "from Windows", "semicolons", "a title"],
)
def test_votes_become_fractions_and_ambiguous_rows_are_not_scored(write_files, text):
    dataset = write_files("valid/clear.jpg", "train/0.jpg", "train/1.jpg", votes=text)
    assert [item.vote_fractions for item in list_items(dataset)] == [
        {"neutral": 0.75, "happy": 0.25},
        {"happy": 0.5, "surprise": 0.5},
    ]
    for path in (dataset, dataset / "votes.csv", dataset / "valid"):
        assert [(item.source.name, item.label) for item in list_items(path, scoring=True)] == [
            ("clear.jpg", "sad")
        ]


def test_plain_file_list_is_parsed(write_files):
    dataset = write_files("a/b.jpg", files="File,Label,Person\na\\b.jpg,Angry,ann\n")
    (item,) = list_items(dataset / "files.csv")
    assert (item.source, item.label, item.person, item.cropped) == (
        dataset / "a/b.jpg",
        "anger",
        "ann",
        False,
    )


def test_invalid_rows_are_reported_and_valid_rows_are_read(write_files, capsys):
    dataset, failures = (
        write_files(fer2013=make_fer2013_csv((3, "Training")) + "3,1 2 3,Training\n3,1 x,Training\n"),
        FailureLog(),
    )
    assert len(find_items(dataset, failures)) == 1 and failures.count == 2
    assert "fer2013.csv, line 3: 3 values" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"), [("none", "no such"), ("empty", "subdirectory of images"), ("x.csv", "header")]
)
def test_invalid_dataset_path_is_rejected(write_files, name, message):
    with pytest.raises(EmosenseError, match=message):
        list_items(write_files("empty/a.txt", x="a,b\n1,2\n") / name)


def test_roboflow_tables_have_custom_labels_and_uncropped_images(write_files):
    table = "filename, Unlabeled, Happy, wink\na.jpg, 0, 1, 0\nb.jpg, 0, 0, 1\nc.jpg, 1, 0, 0\n"
    image_names = (f"export/{split}/{name}.jpg" for split in ("train", "test") for name in "abc")
    dataset = write_files(*image_names, **{"export/train/_classes": table, "export/test/_classes": table})
    assert [(item.label, item.split, item.cropped) for item in list_items(dataset)] == [
        ("happy", "train", False),
        ("wink", "train", False),
    ]


@pytest.mark.parametrize(("size", "cropped"), [(48, True), (400, False)])
def test_vote_table_implies_crops_only_for_small_images(write_files, size, cropped):
    dataset = write_files(votes="file,happy,sad\na.png,7,3\n")
    save_image(dataset / "a.png", np.zeros((size, size), np.uint8))
    assert list_items(dataset)[0].cropped == cropped


@pytest.mark.parametrize(
    ("directory", "name", "cropped"), [("aligned", "_aligned", True), ("original", "", False)]
)
def test_raf_db_as_distributed(write_files, directory, name, cropped):
    dataset = write_files(
        *(f"basic/Image/{directory}/test_000{n}{name}.jpg" for n in range(1, 8)),
        "basic/EmoLabel/x",
        "compound/x",
    )
    (dataset / "basic/EmoLabel/list_patition_label.txt").write_text(
        "".join(f"test_000{n}.jpg {n}\r\n" for n in range(1, 8))
    )
    assert list_labels(dataset) == ["surprise", "fear", "disgust", "happy", "sad", "anger", "neutral"]
    assert list_items(dataset)[0].cropped == cropped


def test_raf_db_in_numbered_directories(write_files):
    assert list_labels(
        write_files("DATASET/train/4/train_00001_aligned.jpg", "DATASET/train/7/train_2_aligned.jpg")
    ) == [
        "happy",
        "neutral",
    ]


def test_affectnet_as_distributed(write_files):
    header = "subDirectory_filePath,face_x,face_y,face_width,face_height,facial_landmarks,expression\n"
    rows = "".join(f"1/a.jpg,5,6,70,80,0;0,{code}\n" for code in range(11))
    dataset = write_files("Manually_Annotated_Images/1/a.jpg", validation=header + rows)
    assert list_labels(dataset) == [
        "neutral",
        "happy",
        "sad",
        "surprise",
        "fear",
        "disgust",
        "anger",
        "contempt",
    ]
    assert (list_items(dataset)[0].box, list_items(dataset)[0].split) == ((5, 6, 70, 80), "valid")


def test_affectnet_small_release(write_files):
    dataset = write_files("val_set/images/7.jpg", "val_set/annotations/7_aro.npy")
    np.save(dataset / "val_set/annotations/7_exp.npy", np.array("2"))
    assert [(item.label, item.split, item.cropped) for item in list_items(dataset)] == [
        ("sad", "valid", True)
    ]


@pytest.mark.parametrize(
    "layout",
    [
        "images/train/{}/a.jpg",
        "My set/v2/{}/a.jpg",
        "archive/images/images/training_set/{}/ann/a.jpg",
        "{}/train/a.jpg",
        "train/images/{}/a.jpg",
        "train/train/{}/a.jpg",
    ],
)
def test_wrapper_and_split_directories_are_not_labels(write_files, layout):
    assert list_labels(write_files(layout.format("happy"), layout.format("wink"))) == ["happy", "wink"]


@pytest.mark.parametrize("layout", ["{}/a.jpg", "{}/images/a.jpg", "export/{}/images/a.jpg"])
def test_splits_without_labels_are_rejected(write_files, layout):
    with pytest.raises(EmosenseError, match="no labelled images"):
        list_items(write_files(layout.format("train"), layout.format("test")))


def test_row_errors_are_grouped_by_cause(write_files, capsys):
    rows = "".join(f"{n}.jpg,happy\n" for n in range(50)) + "x.jpg,\n" * 9
    dataset, failures = write_files("images/0.jpg", **{"data/legend": "image,emotion\n" + rows}), FailureLog()
    with pytest.raises(EmosenseError, match=r"expected at .*/data/0\.jpg.*--images"):
        find_items(dataset / "data/legend.csv", FailureLog())
    capsys.readouterr()
    assert len(find_items(dataset / "data/legend.csv", failures, image_directory=dataset / "images")) == 1
    empty, missing = capsys.readouterr().err.splitlines()
    assert "8 more rows" in empty and "49 images not found" in missing
