"""transformers' classifiers, against their own pipeline."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from PIL import Image

import bmc
from bmc.cli import score as score_command
from bmc.models.loading import missing_weights, pending_downloads
from bmc.models.timm_config import imagenet_aliases
from tests.support.models import settled
from tests.support.runs import bmc_run, image_folder, read

NAMES = ["cat, house cat", "dog", "<b>owl</b>"]
VIT = {"image_size": 16, "patch_size": 4, "hidden_size": 16, "intermediate_size": 16}
VIT |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.2}


def save_vit(folder, names=NAMES, kind=hf.ViTForImageClassification, **settings):
    config = hf.ViTConfig(id2label=dict(enumerate(names)), **VIT, **settings)
    settled(lambda: kind(config), 16).save_pretrained(folder)
    hf.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("transformers")
    config = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], id2label=dict(enumerate(NAMES))
    )
    network = settled(lambda: hf.ResNetForImageClassification(config), 32)
    network.classifier[1].weight.data *= 10
    network.save_pretrained(root / "resnet")
    processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32}, image_mean=[0.4, 0.5, 0.6])
    processor.save_pretrained(root / "resnet")
    return {"resnet": root / "resnet", "vit": save_vit(root / "vit")}


@pytest.fixture(scope="module", params=["resnet", "vit"])
def classifier(request, folders):
    return bmc.load_classifier(folders[request.param])


@pytest.fixture(scope="module")
def images():
    random = np.random.default_rng(0)
    blotches = (Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8)) for _ in range(3))
    return list(map(Image.Image.resize, blotches, [(75, 41), (37, 90), (20, 20)]))


def pipeline_probs(model, images, names):
    """[images, classes]. Classes that share a name, as the two cranes do, get the likelier's."""
    pipeline = hf.pipeline("image-classification", model=str(model), device="cpu")
    answers = pipeline(images, top_k=len(names))
    by_name = [{one["label"]: one["score"] for one in answer[::-1]} for answer in answers]
    return np.array([[scores[name] for name in names] for scores in by_name])


def test_probabilities_and_names_are_those_of_the_pipeline(classifier, images):
    assert classifier.class_names == NAMES
    expected = pipeline_probs(classifier.name, images, NAMES)
    assert expected.std(0).max() > 0.01
    prediction = bmc.Vanilla(classifier)(classifier.pixels(images))
    np.testing.assert_allclose(np.exp(prediction.log_probs), expected, atol=1e-5)

    head = classifier.network.get_submodule(classifier.reading.head)
    from_features = head(torch.from_numpy(prediction["features"])).softmax(1)
    np.testing.assert_allclose(from_features.detach(), expected, atol=1e-3)


def test_the_engine_equals_masking_by_hand(classifier, images):
    side = classifier.preprocessing.size[0]
    masking = bmc.BlockMasking(classifier, mask=side // 2, hop=side // 2, fill="mean")
    pixels = classifier.pixels(images[:1])
    prediction = masking(pixels)
    assert masking.provenance["path"] != "plain"

    variants = pixels.repeat(4, 1, 1, 1)
    for variant, (top, left) in zip(variants, map(masking.grid.corner, range(4)), strict=True):
        variant[:, top : top + side // 2, left : left + side // 2] = pixels[0].mean((1, 2), True)
    probs = np.exp(bmc.Vanilla(classifier)(variants).log_probs)[:, prediction.label[0]]
    np.testing.assert_allclose(prediction.position_probs[0], probs, atol=1e-4)


@pytest.mark.parametrize("kind", [bmc.TTA, bmc.MCDropout, bmc.Witnesses])
def test_other_methods_vary_the_passes_and_leave_the_model_as_it_was(classifier, images, kind):
    before = classifier.describe()
    prediction = kind(classifier)(classifier.pixels(images))
    assert (prediction.sigma > 0).all()
    assert classifier.describe() == before


def test_identity_follows_what_changes_predictions_and_not_the_folder(folders, tmp_path):
    def described(file="config.json", **changes):
        folder = shutil.copytree(folders["vit"], tmp_path / "copy", dirs_exist_ok=True)
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
        return bmc.load_classifier(folder).describe()

    original = bmc.load_classifier(folders["vit"]).describe()
    assert described(transformers_version="5.0.0", id2label=dict(enumerate("abc"))) == original
    assert described(hidden_act="relu") != original
    assert described("preprocessor_config.json", resample=3) != original


def test_bmc_score_takes_a_folder(folders, images, tmp_path, monkeypatch):
    monkeypatch.chdir(folders["vit"].parent)
    files = [str(tmp_path / f"{index}.png") for index in range(len(images))]
    for image, file in zip(images, files, strict=True):
        image.save(file)
    score_command.main([*files, "--model=vit", "--score=softmax", f"--out={tmp_path / 'out.csv'}"])
    table, expected = pd.read_csv(tmp_path / "out.csv"), pipeline_probs("vit", files, NAMES)
    assert table["class_name"].tolist() == [NAMES[label] for label in expected.argmax(1)]
    np.testing.assert_allclose(table["confidence"], expected.max(1), atol=1e-5)


def test_bmc_run_gives_noise_the_same_numbers_beside_a_processors_floats(tmp_path):
    model = save_vit(tmp_path / "vit", ["ant", "bee", "cat"])
    common = ["dataset=folder", f"dataset.root={image_folder(tmp_path / 'images')}", "report=false"]
    common += [f"model.name={model}", "method=vanilla", "dataset.ood.count=3"]
    bmc_run(*common, "split=[clean,ood]", f"out={tmp_path / 'both'}")
    bmc_run(*common, "split=ood", f"out={tmp_path / 'alone'}")
    both, alone = (read(tmp_path / out, "vanilla", "ood").prediction for out in ("both", "alone"))
    np.testing.assert_allclose(both.log_probs, alone.log_probs, atol=1e-3)


def test_a_single_output_is_the_pipelines_sigmoid(tmp_path, images):
    classifier = bmc.load_classifier(save_vit(tmp_path, ["crack"]))
    assert classifier.class_names == ["not crack", "crack"]
    probs = np.exp(bmc.Vanilla(classifier)(classifier.pixels(images)).log_probs)
    np.testing.assert_allclose(probs[:, 1:], pipeline_probs(tmp_path, images, ["crack"]), atol=1e-5)


def test_the_processor_is_replaced_whole_or_not_at_all(tmp_path):
    with pytest.raises(bmc.BmcError, match="whole or not at all"):
        bmc.load_classifier(save_vit(tmp_path), crop_fraction=0.9)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(bmc.BmcError, match="Save its image processor"):
        bmc.load_classifier(tmp_path)
    classifier = bmc.load_classifier(tmp_path, input_size=16, mean=[0.1] * 3, std=[0.2] * 3)
    assert classifier.preprocessing == bmc.Preprocessing((16, 16), (0.1,) * 3, (0.2,) * 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": hf.ViTModel}, "no weights for classifier"),
        ({"problem_type": "multi_label_classification"}, "one class an image"),
        ({"problem_type": "regression"}, "one class an image"),
    ],
)
def test_a_model_that_names_no_single_class_is_refused(tmp_path, settings, message):
    with pytest.raises(bmc.BmcError, match=message):
        bmc.load_classifier(save_vit(tmp_path, **settings))


def test_code_that_comes_with_a_model_is_never_run(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(bmc.BmcError, match="custom code"):
        bmc.load_classifier(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_what_is_absent_is_named_without_loading(folders, tmp_path, monkeypatch):
    assert pending_downloads("nobody/nothing") == ["nobody/nothing from Hugging Face"]
    assert pending_downloads(str(folders["vit"])) == []
    assert "no config.json" in missing_weights(str(tmp_path))[0]

    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(bmc.BmcError, match=r"\[transformers\]"):
        bmc.load_classifier("google/vit-base-patch16-224")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "resnet18").mkdir()
    for name in ("resnet18", "timm/resnet18", "torchvision/resnet18", "hf-hub:timm/resnet18"):
        assert missing_weights(name) == []


@pytest.mark.real_data
def test_imagenets_names_gain_their_wordnet_ids(real_data):
    lines = (real_data / "imagenet/synset_words.txt").read_text().splitlines()
    wnids, names = zip(*(line.split(" ", 1) for line in lines), strict=True)
    assert tuple(aliases[0] for aliases in imagenet_aliases(names)) == wnids
    assert imagenet_aliases(sorted(names)) is None


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_published_models_equal_their_pipeline_on_photographs(real_data, name):
    files = sorted((real_data / "imagenet/val").glob("*/*"))[::150]
    boxes = [(0, 0, 227, 227), (0, 30, 227, 181), (40, 0, 173, 227)] * 2
    images = [Image.open(file).crop(box) for file, box in zip(files, boxes, strict=True)]
    classifier = bmc.load_classifier(name)
    probs = np.exp(bmc.Vanilla(classifier)(classifier.pixels(images)).log_probs)
    names = np.array(classifier.class_names)
    unique = (names[:, None] == names).sum(1) == 1
    expected = pipeline_probs(name, images, names)
    np.testing.assert_allclose(probs[:, unique], expected[:, unique], atol=1e-5)
