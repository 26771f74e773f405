import dataclasses
import hashlib
import io
import resource
import shutil
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from bmc.data import cifar10, places365
from bmc.downloads import download, extract
from bmc.errors import BmcError, MissingError
from tests.support import publishers
from tests.support.datasets import configured, model
from tests.support.server import serving

CONTENT = publishers.random_pixels(300_000).tobytes()
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(monkeypatch):
    with serving({"file": CONTENT}, monkeypatch) as server:
        yield server


@contextmanager
def disk_full_after(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def kill_once(is_under_way, code):
    with subprocess.Popen([sys.executable, "-c", f"from bmc.downloads import *; {code}"]) as child:
        try:
            while not is_under_way():
                assert child.poll() is None
                time.sleep(0.002)
        finally:
            child.kill()


def write_tar(path, files):
    """A text value is a link's target."""
    with tarfile.open(path, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tar.addfile(member)
            else:
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return path


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


def test_many_callers_fetch_once(server, tmp_path):
    def fetch(_):
        return download(server.url("file"), tmp_path / "new/file", sha256=SHA256).read_bytes()

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(fetch, range(6))) == {CONTENT}
    assert server.requests == [("file", 0)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"files": {}}, "Not Found"),
        ({"files": {"file": b"other"}}, "checksum"),
        ({"stop_after": 1000}, "after 1,000 of 300,000 bytes"),
        ({"content_type": "text/html"}, "web page"),
    ],
)
def test_a_failure_leaves_no_file_and_says_where_to_put_one(server, tmp_path, fault, message):
    vars(server).update(fault)
    with pytest.raises(MissingError, match=f"{message}.*save it as {tmp_path}/file"):
        download(server.url("file"), tmp_path / "file", sha256=SHA256)
    assert visible(tmp_path) == []


def test_offline_sends_no_request(server, tmp_path, monkeypatch):
    monkeypatch.setenv("BMC_OFFLINE", "1")
    with pytest.raises(MissingError, match="BMC_OFFLINE"):
        download(server.url("file"), tmp_path / "file")
    assert server.requests == []


def test_a_wrong_file_in_place_is_neither_used_nor_overwritten(server, tmp_path):
    (tmp_path / "file").write_bytes(b"mine")
    with pytest.raises(BmcError, match="fails its checksum"):
        download(server.url("file"), tmp_path / "file", sha256=SHA256)
    assert (tmp_path / "file").read_bytes() == b"mine"


@pytest.mark.parametrize("takes_ranges", [True, False])
@pytest.mark.parametrize("kept", [CONTENT[:99], b"stale", CONTENT], ids=["start", "stale", "all"])
def test_any_leftover_leads_to_the_right_file(server, tmp_path, kept, takes_ranges):
    server.takes_ranges = takes_ranges
    (tmp_path / ".file.part").write_bytes(kept)
    assert download(server.url("file"), tmp_path / "file", sha256=SHA256).read_bytes() == CONTENT


def test_a_killed_download_goes_on_where_it_stopped(server, tmp_path):
    server.stop_after = 200_000
    server.hang_up.clear()
    part, file = tmp_path / ".file.part", tmp_path / "file"
    kill_once(
        lambda: part.exists() and part.stat().st_size > 50_000,
        f"download({server.url('file')!r}, Path({str(file)!r}))",
    )
    assert visible(tmp_path) == []
    server.stop_after = None
    assert download(server.url("file"), file).read_bytes() == CONTENT
    assert server.requests[-1][1] > 50_000


def test_a_full_disk_is_survived(server, tmp_path):
    server.files["a.tar"] = write_tar(tmp_path / "a.tar", {"data/big": CONTENT}).read_bytes()
    folder = tmp_path / "folder"
    with disk_full_after(200_000), pytest.raises(BmcError, match="too large"):
        download(server.url("a.tar"), folder / "a.tar")
    assert visible(folder) == []
    archive = download(server.url("a.tar"), folder / "a.tar")
    with disk_full_after(200_000), pytest.raises(BmcError, match="too large"):
        extract(archive, folder)
    assert visible(folder) == ["a.tar"]
    extract(archive, folder)
    assert (folder / "data/big").read_bytes() == CONTENT


def test_a_killed_extraction_leaves_no_half_folder(tmp_path):
    archive = write_tar(tmp_path / "a.tar", {f"data/{k}": b"x" for k in range(2000)})
    kill_once(
        (tmp_path / ".a.tar.unpacking/data/0").exists,
        f"extract(Path({str(archive)!r}), Path({str(tmp_path)!r}))",
    )
    assert len(visible(tmp_path / "data")) in (0, 2000)
    extract(archive, tmp_path)
    assert len(visible(tmp_path / "data")) == 2000
    assert not (tmp_path / ".a.tar.unpacking").exists()


@pytest.mark.parametrize("files", [{"../../escaped": b"x"}, {"up": "../..", "up/escaped": b"x"}])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, files):
    archive = write_tar(tmp_path / "a.tar", {"harmless": b"x", **files})
    with pytest.raises(BmcError, match="Could not unpack"):
        extract(archive, tmp_path / "folder")
    assert visible(tmp_path) == ["a.tar", "folder"]
    assert visible(tmp_path / "folder") == []


def test_extraction_completes_a_folder_without_overwriting(tmp_path):
    extract(write_tar(tmp_path / "a.tar", {"data/old": b"mine"}), tmp_path)
    extract(write_tar(tmp_path / "b.tar", {"data/old": b"x", "data/new": b"x"}), tmp_path)
    assert [(tmp_path / "data" / name).read_bytes() for name in ("old", "new")] == [b"mine", b"x"]


@pytest.fixture
def publish(server, tmp_path, monkeypatch):
    """Serve archives of entries in tmp_path/publisher, in place of a publication's own."""

    def publish(module, constant, archives):
        for name, entry in archives.items():
            with tarfile.open(tmp_path / name, "w:gz" if name.endswith("gz") else "w") as tar:
                tar.add(tmp_path / "publisher" / entry, entry)
            server.files[name] = (tmp_path / name).read_bytes()
        urls = {server.url(name): hashlib.md5(server.files[name]).hexdigest() for name in archives}
        local = dataclasses.replace(getattr(module, constant), downloads=urls)
        monkeypatch.setattr(module, constant, local)

    return publish


@pytest.fixture
def published_cifar10(publish, tmp_path):
    publishers.write_cifar10(tmp_path / "publisher", training=2)
    publish(cifar10, "CIFAR10", {"cifar.tar.gz": "cifar-10-batches-py"})


def test_preparing_places365_again_or_in_parallel_fetches_once(server, publish, tmp_path):
    publishers.write_places365(tmp_path / "publisher")
    publish(places365, "PLACES365", {"list.tar": "places365_val.txt", "val.tar": "val_256"})
    benchmark = configured("places365", tmp_path / "data")
    assert [absent.will_fetch for absent in benchmark.missing(["clean"])] == [True]
    assert server.requests == []

    def prepare(_):
        clean, *shifted = benchmark.sets(["clean", "shift"], model=model(365))
        return sorted(clean.labels), len(shifted)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(prepare, range(3))) == [([93, 165, 358], 15)] * 3
    assert len(server.requests) == 2


@pytest.mark.usefixtures("published_cifar10")
def test_training_images_are_fetched_under_data_root(tmp_path):
    assert len(cifar10.training_set(tmp_path / "data/cifar10", tmp_path / "data")) == 10


@pytest.mark.usefixtures("published_cifar10")
def test_nothing_is_fetched_while_a_named_root_is_wrong(server, tmp_path):
    for key, splits in [("root", ["clean"]), ("ood.root", ["clean", "ood"])]:
        benchmark = configured("cifar10", tmp_path / "data", f"{key}={tmp_path}/data/typo")
        with pytest.raises(MissingError, match=f"(?s)typo.*dataset.{key}"):
            benchmark.sets(splits, model=model())
    assert server.requests == []
    assert not (tmp_path / "data").exists()


@pytest.mark.usefixtures("published_cifar10")
def test_a_dead_host_gives_the_layout_and_a_local_archive_serves(server, tmp_path):
    server.files.clear()
    with pytest.raises(MissingError, match=r"(?s)Could not download.*batches-py/test_batch"):
        configured("cifar10", tmp_path / "data").sets(["clean"], model=model())
    (tmp_path / "mine").mkdir()
    shutil.copy(tmp_path / "cifar.tar.gz", tmp_path / "mine")
    benchmark = configured("cifar10", tmp_path / "data", f"root={tmp_path}/mine")
    assert len(benchmark.sets(["clean"], model=model())[0]) == 10
