"""Small datasets in their publishers' exact layouts."""

import json
import pickle

import numpy as np
from PIL import Image
from scipy.io import savemat

from bmc.data.corruptions import CORRUPTIONS

# Model index: WordNet id, and the devkit's own number for that class.
WNIDS = {0: "n01440764", 65: "n01751748", 230: "n02105855", 809: "n04263257", 970: "n09193705"}
DEVKIT_NUMBERS = {0: 449, 65: 490, 230: 171, 809: 822, 970: 361}
IMAGENET_LABELS = (65, 970, 230, 809)  # of the real images 1 to 4
SPECIES = (("Plantae", 7291), ("Amphibia", 2650), ("Aves", 3000), ("Actinopterygii", 2270))


def random_pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def write_image(path, size=(40, 36), seed=0):
    """Smooth blobs of colour, different for each seed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(random_pixels(4, 4, 3, seed=seed)).resize(size).save(path)
    return path


def write_cifar10(root, count=10, training=0):
    """`training` images go in each of the five training batches. Returns the test images."""
    folder = root / "cifar-10-batches-py"
    folder.mkdir(parents=True, exist_ok=True)
    sizes = {"test_batch": count} | {f"data_batch_{k}": training for k in range(1, 6) if training}
    for seed, (name, size) in enumerate(sizes.items()):
        planes = random_pixels(size, 32, 32, 3, seed=seed).transpose(0, 3, 1, 2)
        batch = {"data": planes.reshape(size, 3072), "labels": [k % 10 for k in range(size)]}
        (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    return random_pixels(count, 32, 32, 3, seed=0)


def write_cifar10_c(root, count=10, corruptions=CORRUPTIONS):
    folder = root / "CIFAR-10-C"
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "labels.npy", np.tile(np.arange(count) % 10, 5).astype(np.uint8))
    for seed, name in enumerate(corruptions, start=100):
        np.save(folder / f"{name}.npy", random_pixels(5 * count, 32, 32, 3, seed=seed))


def write_svhn(root, count=10):
    root.mkdir(parents=True, exist_ok=True)
    images = random_pixels(32, 32, 3, count, seed=200)
    savemat(root / "test_32x32.mat", {"X": images, "y": np.arange(count)[:, None] % 10 + 1})
    return images


def _imagenet_files():
    return {f"ILSVRC2012_val_{k:08d}": label for k, label in enumerate(IMAGENET_LABELS, start=1)}


def write_imagenet(root, layout="folders"):
    """Four images, in class `folders`, flat with the `devkit`, or as `kaggle` has them."""
    files = _imagenet_files()
    for seed, (name, label) in enumerate(files.items()):
        folder = {
            "folders": f"val/{WNIDS[label]}",
            "devkit": "val",
            "kaggle": "ILSVRC/Data/CLS-LOC/val",
        }[layout]
        write_image(root / folder / f"{name}.JPEG", (400, 300), seed)
    if layout == "kaggle":
        rows = [f"{name},{f'{WNIDS[label]} 5 1 96 80 ' * 2}\n" for name, label in files.items()]
        (root / "LOC_val_solution.csv").write_text(
            "".join(["ImageId,PredictionString\n", *rows[::-1]])
        )
    if layout == "devkit":
        _write_devkit(root / "ILSVRC2012_devkit_t12/data")


def _write_devkit(folder):
    folder.mkdir(parents=True)
    rows = [(DEVKIT_NUMBERS[label], wnid, "words", "gloss", 0) for label, wnid in WNIDS.items()]
    rows.append((1001, "n00001740", "entity", "gloss", 2))
    fields = ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")
    synsets = np.array(sorted(rows), dtype=[(field, object) for field in fields])
    savemat(folder / "meta.mat", {"synsets": synsets[:, None]})
    truth = "".join(f"{DEVKIT_NUMBERS[label]}\n" for label in IMAGENET_LABELS)
    (folder / "ILSVRC2012_validation_ground_truth.txt").write_text(truth)


def write_imagenet_c(root, corruptions=CORRUPTIONS, severities=(1, 2, 3, 4, 5)):
    folders = [f"{name}/{severity}" for name in corruptions for severity in severities]
    for index, folder in enumerate(folders):
        for k, (name, label) in enumerate(_imagenet_files().items()):
            write_image(root / folder / WNIDS[label] / f"{name}.JPEG", (224, 224), 10 * index + k)


def write_inaturalist(root, count=4, training=4):
    """`count` validation and `training` training images, mixed in one tree."""
    categories = [{"id": s, "name": str(s), "supercategory": group} for group, s in SPECIES]
    for split, numbers in (("val", range(count)), ("train", range(count, count + training))):
        images, annotations = [], []
        for number in numbers:
            group, species = SPECIES[number % len(SPECIES)]
            name = f"train_val2018/{group}/{species}/{number:032x}.jpg"
            write_image(root / name, (320, 240), number)
            images.append({"id": number, "file_name": name})
            annotations.append({"id": number, "image_id": number, "category_id": species})
        listing = {"images": images, "annotations": annotations, "categories": categories}
        (root / f"{split}2018.json").write_text(json.dumps(listing))


def write_places365(root, labels=(165, 358, 93)):
    names = [f"Places365_val_{k:08d}.jpg" for k in range(1, len(labels) + 1)]
    for seed, name in enumerate(names):
        write_image(root / "val_256" / name, (256, 256), seed)
    lines = [f"{name} {label}\n" for name, label in zip(names, labels, strict=True)]
    (root / "places365_val.txt").write_text("".join(lines))


def write_data_root(data_root):
    """Everything that the paper's experiments read, where the default settings look for it."""
    write_cifar10(data_root / "cifar10", training=4)
    write_cifar10_c(data_root / "cifar10-c")
    write_svhn(data_root / "svhn")
    write_imagenet(data_root / "imagenet")
    write_imagenet_c(data_root / "imagenet-c")
    write_inaturalist(data_root / "inaturalist")
    write_places365(data_root / "places365")
    return data_root
