"""Archives that users bring, and downloads from a server on loopback."""

import http.server
import io
import os
import shutil
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import uatr_jax
from tests.support import small_config, texture, write_image, write_noise, write_tones, write_voc
from tfds_builders import Deepship, Folder, Sctd, Shipsear
from uatr_jax import UatrError


def zipped(folder):
    archive = shutil.make_archive(folder, "zip", folder.parent, folder.name)
    return folder.with_name(archive.rpartition("/")[2]).read_bytes()


@pytest.fixture
def sctd_zip(tmp_path):
    for number, label in enumerate(["ship", "human", "ship"]):
        write_image(tmp_path / f"SCTD/JPEGImages/{number}.jpg", texture(number))
        write_voc(tmp_path / f"SCTD/Annotations/{number}.xml", [(label, 5, 5, 50, 40)])
    return zipped(tmp_path / "SCTD")


@pytest.fixture
def server(loopback, monkeypatch, tmp_path):
    """Answers each request with the next of `replies`: a status, a body and its declared length."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = served.replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for builder in (Deepship, Sctd):
            url = f"http://127.0.0.1:{served.server_port}/{tmp_path.name}/{builder.name}.zip"
            monkeypatch.setattr(builder, "URL", url)
        yield served
        served.shutdown()


def test_a_download_happens_only_on_request_survives_breaks_and_is_kept(server, sctd_zip):
    size, page = len(sctd_zip), b"<html>Rate limit</html>"
    server.replies = [
        (404, b"", 0),
        (200, sctd_zip[:999], size),
        (200, page, len(page)),
        (200, sctd_zip, size),
    ]
    with pytest.raises(UatrError, match=r"data\.download=True"):
        Sctd()
    assert len(server.replies) == 4
    for message in ("Cannot download .*404", "Cannot download", "not a whole zip or tar"):
        with pytest.raises(UatrError, match=message):
            Sctd(download=True)
    for _ in range(2):
        crops = tfds.data_source("sctd", split="crops", builder_kwargs={"download": True})
        assert [crop["label"] for crop in crops] == [1, 0, 1]
    assert "Zhang" in crops.dataset_info.citation
    assert "licence" in crops.dataset_info.redistribution_info.license


def test_a_run_on_a_download_evaluates_from_the_cache_and_never_downloads_unasked(
    server, tmp_path, monkeypatch
):
    for label, tone_hz in (("Tanker", 500), ("Tug", 2000)):
        for number in (1, 20, 40, 60):
            write_noise(tmp_path / f"DeepShip-main/{label}/{number}.wav", tone_hz=tone_hz)
    body = zipped(tmp_path / "DeepShip-main")
    server.replies = [(200, body, len(body))] * 2
    result = uatr_jax.train_and_evaluate(
        small_config("", data__name="deepship", data__download=True, train__epochs=1),
        tmp_path / "run",
    )
    model = uatr_jax.load(tmp_path / "run")
    assert model.evaluate()["test"]["confusion"] == result["test"]["confusion"]
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(UatrError, match="not in the cache"):
        model.evaluate()
    assert len(server.replies) == 1


@pytest.mark.parametrize("kind", ["zip", "gztar", "backslashes"])
def test_an_archive_gives_the_same_dataset_as_its_folder(tmp_path, kind):
    root = write_tones(tmp_path / "my ships", vessels=1)
    if kind == "backslashes":
        with zipfile.ZipFile(archive := tmp_path / "SHIPS.ZIP", "w") as opened:
            opened.writestr("__MACOSX/._high", "")
            for file in root.rglob("*.wav"):
                opened.writestr("\\".join(file.relative_to(root).parts), file.read_bytes())
    else:
        archive = shutil.make_archive(root, kind, tmp_path, root.name)
    assert Folder(path=archive, clip_s=1).fingerprint == Folder(path=root, clip_s=1).fingerprint


@pytest.mark.parametrize("victim", ["*.wav", "*.json"])
@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: os.truncate(path, 60)])
def test_an_unpacked_archive_is_made_again_if_cut_or_lost(tmp_path, monkeypatch, victim, spoil):
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "cache"))
    archive = shutil.make_archive(root := write_tones(tmp_path / "ships", vessels=1), "zip", root)
    whole = Folder(path=archive, clip_s=1).fingerprint
    spoil(next((tmp_path / "cache/archives").rglob(victim)))
    assert Folder(path=archive, clip_s=1).fingerprint == whole


def test_a_git_lfs_pointer_is_not_taken_for_a_damaged_archive(tmp_path):
    (tmp_path / "SCTD.zip").write_text("version https://git-lfs.github.com/spec/v1\nsize 1\n")
    with pytest.raises(UatrError, match=r"SCTD\.zip: a Git LFS pointer"):
        Sctd(path=tmp_path / "SCTD.zip")


@pytest.mark.parametrize("member", ["../../out.wav", "{}/out.wav", "link"])
def test_nothing_is_unpacked_outside_its_folder(tmp_path, monkeypatch, member):
    monkeypatch.setenv("UATR_JAX_CACHE", str(tmp_path / "cache"))
    info = tarfile.TarInfo(member.format(tmp_path))
    if member == "link":
        info.type, info.linkname = tarfile.SYMTYPE, str(tmp_path)
    with (
        tarfile.open(tmp_path / "a.tar", "w") as tar,
        zipfile.ZipFile(tmp_path / "a.zip", "w") as opened,
    ):
        tar.addfile(info, io.BytesIO())
        tar.addfile(tarfile.TarInfo("link/out.wav"), io.BytesIO())
        opened.writestr(info.name, "")
    for name in ["a.tar", "a.zip"][: 1 if member == "link" else 2]:
        with pytest.raises(UatrError, match="was not unpacked"):
            Folder(path=tmp_path / name)
    assert not list(tmp_path.rglob("out.wav"))


@pytest.mark.parametrize("download", [False, True])
def test_data_that_are_not_public_say_where_to_ask_and_what_to_expect(download):
    with pytest.raises(UatrError, match=r"(?s)6__10_07_13.*uvigo\.es"):
        Shipsear(download=download)
