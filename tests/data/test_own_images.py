"""Users' folders, tables and torch datasets."""

import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from bmc.data.classes import class_indices
from bmc.data.file_sets import image_files
from bmc.data.folder import Folder
from bmc.data.torch_datasets import FromDataset
from bmc.errors import BmcError, MissingError, UnreadableImageError
from bmc.files import file_digest
from tests.support.datasets import all_pixels, configured, labels_by_id, model
from tests.support.publishers import random_pixels, write_image

ABC = model(["a", "b", "c"])


def tree(root, *files):
    for seed, file in enumerate(files):
        write_image(root / file, seed=seed)
    return root


def test_odd_names_are_found_and_housekeeping_is_not(tmp_path):
    wanted = ["A b, c=d (1).JPG", "[x]*.Jpeg", "deep/er/café.PNG", "folder.jpg/a.png"]
    junk = [".hidden.png", "._a.jpg", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.png", "@eaDir/a.jpg"]
    tree(tmp_path, *wanted, *junk)
    (tmp_path / "Thumbs.db").touch()
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.png")
    images = image_files([tmp_path])
    assert images.ids == wanted
    assert images.paths == [tmp_path / name for name in wanted]
    assert len(all_pixels(images)) == 4


def test_ids_are_valid_text_and_independent_of_the_root(tmp_path):
    tree(tmp_path / "mac", "cafe\u0301.png", os.fsdecode(b"latin\xe9.png"))
    shutil.copytree(tmp_path / "mac", tmp_path / "moved")
    for root in ("mac", "moved"):
        assert image_files([tmp_path / root]).ids == ["caf\xe9.png", "latin\\xe9.png"]


def test_each_file_is_listed_once_under_an_id_of_its_own(tmp_path):
    tree(tmp_path, "a/1.png", "b/1.png", "b/2.png", "b/caf\xe9.png", "b/cafe\u0301.png")
    images = image_files([tmp_path / "a", tmp_path / "b", tmp_path / "a/../b/2.png"])
    assert len(images) == len(set(images.ids)) == 5
    assert "2.png" in images.ids


def test_absent_paths_and_empty_folders_are_errors(tmp_path):
    for path in (tmp_path, tmp_path / "absent.png"):
        with pytest.raises(MissingError, match=path.name):
            image_files([path])


def test_files_that_cannot_be_read_stay_in_the_set(tmp_path):
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "dangling.png").symlink_to(tmp_path / "gone")
    images = image_files([tmp_path])
    with pytest.raises(UnreadableImageError, match="dangling"):
        images.content_hash(0)
    with pytest.raises(UnreadableImageError, match="phone"):
        images.pixels(1, np.array)


def test_a_changed_file_changes_its_hash(tmp_path):
    images = image_files([write_image(tmp_path / "a.bmp")])
    before = images.content_hash(0)
    write_image(tmp_path / "a.bmp", seed=1)
    assert images.content_hash(0) != before


def test_folders_map_by_name_not_by_sorted_position(tmp_path):
    tree(tmp_path, "a/1.png", "c/more/1.png")
    (tmp_path / "empty and unknown").mkdir()
    assert labels_by_id(Folder(tmp_path).clean(ABC)) == {"a/1.png": 0, "c/more/1.png": 2}
    tree(tmp_path, "zebra/1.png")
    with pytest.raises(BmcError, match="'zebra'"):
        Folder(tmp_path).clean(ABC)
    tree(tmp_path, "loose.png")
    with pytest.raises(BmcError, match=r"outside any class folder: loose\.png"):
        Folder(tmp_path).clean(ABC)


def test_labels_match_names_synonyms_aliases_and_indices():
    names = ["tench, Tinca tinca", "cardigan", "Cardigan, Cardigan Welsh corgi", "caf\xe9", "crane"]
    known = model([*names, "crane"], aliases=[["n01440764"], [], [], [], [], []])
    expected = {"n01440764": 0, "Tinca_Tinca": 0, "cardigan": 1, "Cardigan": 2, "Cafe\u0301": 3}
    expected |= {"5": 5, "004": 4, "2.0": 2}
    assert class_indices(list(expected), known, "here") == list(expected.values())
    for label, message in [("crane", r"\[4, 5\] alike"), ("6", "0 to 5"), ("-1", "0 to 5")]:
        with pytest.raises(BmcError, match=message):
            class_indices([label], known, "here")


def test_lines_of_a_synset_list_match_by_wordnet_id_or_name():
    known = model(["n01440764 tench, Tinca tinca", "n01443537 goldfish"])
    assert class_indices(["n01443537", "tench"], known, "here") == [1, 0]


def test_numbers_are_names_where_the_classes_are_called_by_numbers():
    numbered = model(["1", "10", "2"])
    assert class_indices(["2", "10", "1.0"], numbered, "here") == [2, 1, 0]
    with pytest.raises(BmcError, match="'0'"):
        class_indices(["0"], numbered, "here")
    with pytest.raises(BmcError, match="has no class names"):
        class_indices(["cat"], model(3), "here")


def test_a_table_gives_the_same_set_as_class_folders(tmp_path):
    root = tree(tmp_path / "pets", "a/1, x.png", "c/cafe\u0301.png", "c/2.png")
    text = f'path,label\n"a\\1, x.png",a\n./c/caf\xe9.png,2\n{root}/c/2.png,C\n'
    for table in (root / "labels.csv", tmp_path / "elsewhere.csv"):
        table.write_text(text, encoding="utf-8")
    for benchmark in (Folder(root / "labels.csv"), Folder(root, labels=tmp_path / "elsewhere.csv")):
        assert labels_by_id(benchmark.clean(ABC)) == labels_by_id(Folder(root).clean(ABC))
        assert len(all_pixels(benchmark.clean(ABC))) == 3


def test_a_table_whose_paths_start_elsewhere_names_the_fix(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n1.png,a\n")
    with pytest.raises(MissingError, match=r"dataset\.labels=FILE"):
        Folder(tmp_path / "labels.csv").clean(ABC)


def test_folders_of_one_name_are_stored_apart(tmp_path):
    cats, dogs = tree(tmp_path / "cats/val", "a/1.png"), tree(tmp_path / "dogs/val", "a/1.png")
    assert Folder(cats).name == Folder(dogs / "../../cats/val").name != Folder(dogs).name
    assert Folder(cats, name="cats").name == "cats"
    overrides = (f"root={cats}", "ood.source=folder", f"ood.root={dogs}")
    clean, ood = configured("folder", tmp_path, *overrides).sets(["clean", "ood"], model=ABC)
    assert (ood.origin, ood.labels.tolist()) == (Folder(dogs).name, [-1])
    assert ood.ids != clean.ids
    with pytest.raises(BmcError, match=r"needs dataset\.root"):
        configured("folder", tmp_path)


def test_datasets_of_tensors_arrays_and_images_agree():
    import torch
    from PIL import Image

    pixels = random_pixels(5, 7, 3)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    items = [(pixels, 0), (Image.fromarray(pixels), "b"), (tensor, torch.tensor(2))]
    images = FromDataset([*items, (tensor / 255, np.int64(1)), (tensor[:1], 0)]).clean(ABC)
    np.testing.assert_array_equal(all_pixels(images), [pixels] * 4 + [pixels[..., [0, 0, 0]]])
    assert images.labels.tolist() == [0, 1, 2, 1, 0]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((np.full((4, 4, 3), -1.5), 0), "Leave out its Normalize"),
        ((random_pixels(3, 8, 8), 0), r"\[H,W,C\] array"),
        ((random_pixels(4, 4, 3), 3), "classes from 0 to 2"),
        ((random_pixels(4, 4, 3), 0.5), "index or name"),
        ((random_pixels(4, 4, 3), np.array([0, 1, 0])), "argmax"),
        ((random_pixels(4, 4, 4), 0), "fourth channel"),
        (random_pixels(4, 4, 3), r"\(image, label\)"),
    ],
)
def test_unusable_items_are_explained(item, message):
    with pytest.raises(BmcError, match=message):
        all_pixels(FromDataset([item]).clean(ABC))


def test_namesakes_get_ids_that_name_no_folder(tmp_path):
    for folder in ("private", "secret"):
        (tmp_path / folder).mkdir()
        Image.new("RGB", (8, 8)).save(tmp_path / folder / "cat.png")
    ids = image_files([tmp_path / "private", tmp_path / "secret"]).ids
    assert len(set(ids)) == 2
    assert all(re.fullmatch("[0-9a-f]{12}/cat.png", name) for name in ids)


def test_every_skipped_path_is_counted_once(tmp_path, caplog):
    tree(tmp_path, "a/1.png", "a/.2.png")
    for name in ("a/raw.cr3", "a/notes", "README.txt"):
        (tmp_path / name).write_text("no image")
    folder = Folder(tmp_path)
    for find in (lambda: image_files([tmp_path]), lambda: folder.clean(None) and folder.clean(ABC)):
        caplog.clear()
        assert find().ids == ["a/1.png"]
        assert caplog.text.count("Skipped 3 (not of a known image type)") == 1
        assert "raw.cr3" in caplog.text
        assert "Skipped 1 (hidden" in caplog.text


def test_links_add_no_file_twice(tmp_path):
    root = tree(tmp_path / "pets", "a/1.png", "b/2.png")
    tree(tmp_path, "elsewhere/3.png", "unrelated/4.png")
    links = {"a/0.png": "1.png", "a/self": "self", "a/up": "../..", "a/b": "../b", "b/a": "../a"}
    for name, target in (links | {"c": "../elsewhere", "d": "c"}).items():
        (root / name).symlink_to(target)
    assert labels_by_id(Folder(root).clean(ABC)) == {"a/1.png": 0, "b/2.png": 1, "c/3.png": 2}
    images = image_files([root, tmp_path / "elsewhere"])
    assert images.ids == ["a/1.png", "b/2.png", "c/3.png"]
    assert len(images.skipped) == 7

    (root / "b/1.png").symlink_to("../a/1.png")
    (root / "list.csv").write_text("a/1.png,a\nb/1.png,b\n")
    for source in (root, root / "list.csv"):
        with pytest.raises(BmcError, match="one file with two labels"):
            Folder(source).clean(ABC)


def test_numbered_folders_that_sort_otherwise_as_text_need_class_names(tmp_path):
    plain = Folder(tree(tmp_path / "plain", "1/a.png", "10/a.png", "2/a.png"))
    with pytest.raises(BmcError, match=r"model\.class_names=FILE"):
        plain.clean(model(11))
    assert plain.clean(model(sorted(map(str, range(11))))).labels.tolist() == [1, 2, 3]
    padded = Folder(tree(tmp_path / "padded", "01/a.png", "02/a.png", "10/a.png"))
    assert padded.clean(model(11)).labels.tolist() == [1, 2, 10]


def test_the_bit_depth_enters_the_hash_only_when_given(tmp_path):
    (tmp_path / "a").mkdir()
    Image.fromarray(np.array([[0, 1023]], np.uint16)).save(tmp_path / "a/1.png")
    sets = [
        configured("folder", tmp_path, f"root={tmp_path}", f"bit_depth={depth}").clean(ABC)
        for depth in ("null", 10, 12)
    ]
    assert sets[0].content_hash(0) == file_digest(tmp_path / "a/1.png")
    assert len({images.content_hash(0) for images in sets}) == 3
    assert [all_pixels(images)[0].max() for images in sets[1:]] == [255, 64]
    with pytest.raises(BmcError, match="from 8 to 16"):
        Folder(tmp_path, bit_depth=4095)
