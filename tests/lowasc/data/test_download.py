"""Every download here comes from a server that the test runs on loopback, or from a folder."""

import hashlib
import io
import shutil
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from filelock import FileLock

from lowasc.data import archives, load_dataset
from lowasc.data.archives import Archive
from lowasc.data.download import PublicSet, download, sources
from lowasc.errors import InputError

META = {"set/meta.csv": "filename\tscene_label\naudio/a.wav\tbus\naudio/b.wav\tpark\n"}
AUDIO = {"set/audio/a.wav": "a" * 1_500_000, "set/audio/b.wav": "b" * 1_500_000}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.requests.append((name, start))
        server.agents.add(self.headers["User-Agent"].partition("/")[0])
        if server.refusals:
            code, wait = server.refusals.pop(0)
            self.send_response(code)
            if wait:
                self.send_header("Retry-After", wait)
            return self.end_headers()
        if start and start >= len(server.files[name]):
            return self.send_error(416)
        if name not in server.files:
            return self.send_error(404)
        body = server.files[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        interruption = server.interruptions.pop(name, None)
        self.wfile.write(body[: len(body) // 2] if interruption else body[: server.most_bytes])
        return interruption and interruption()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.interruptions, server.resumes = {}, [], {}, True
        server.agents, server.refusals, server.most_bytes, server.waits = set(), [], None, []
        monkeypatch.setattr(archives, "time", SimpleNamespace(sleep=server.waits.append, time=lambda: 0))
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def publish(server, **contents):
    server.files = {f"{name}.zip": zipped(files) for name, files in contents.items()}
    zips = tuple(Archive(name, len(data), hashlib.md5(data).hexdigest()) for name, data in server.files.items())
    return PublicSet("set", "A set", "For tests only", "Nobody", server.address, zips)


def test_the_catalogue_is_complete():
    tau = {name: source for name, source in sources().items() if name != "esc10"}
    assert [round(s.size_bytes / 1e9, 1) for s in tau.values()] == [35.5, 20.9, 27.4, 13.1, 8.8, 27.5, 13.2, 13.2]
    assert all(len(archive.md5) == 32 for source in tau.values() for archive in source.archives)


def test_licence_and_size_come_before_any_request(cli, server, tmp_path):
    command = ("data", "download", "tau2022-mobile", "-o", tmp_path / "set", "--mirror", server.address)
    shown = cli(*command, "--dry-run").stderr
    assert "27.5 GB" in shown and "non-commercial" in shown
    assert (server.requests, list(tmp_path.iterdir())) == ([], [])
    assert "tau2020-3class" in cli("data", "download").stdout
    assert "choose from" in cli("data", "download", "tau1999", "--mirror", server.address).stderr


def test_a_set_is_fetched_once(server, tmp_path):
    source = publish(server, meta=META, audio=AUDIO)
    assert download(source, output=tmp_path / "set").fetched == ("meta.zip", "audio.zip")
    assert download(source, output=tmp_path / "set").fetched == ()
    assert [clip.path.read_text() for clip in load_dataset(tmp_path / "set").clips] == list(AUDIO.values())
    assert (len(server.requests), list(tmp_path.iterdir())) == (2, [tmp_path / "set"])


@pytest.mark.parametrize("resumes", [True, False])
def test_a_dropped_connection_is_taken_up_again(server, tmp_path, resumes):
    source = publish(server, audio=AUDIO)
    server.interruptions["audio.zip"], server.resumes = lambda: None, resumes
    download(source, output=tmp_path / "set")
    assert server.requests == [("audio.zip", 0), ("audio.zip", source.size_bytes // 2 * resumes)]


def test_a_busy_server_is_asked_again_later_as_it_says(server, tmp_path):
    server.refusals = [(429, "20"), (503, "Thu, 01 Jan 1970 00:01:00 GMT"), (502, None), (500, None)]
    download(publish(server, meta=META), output=tmp_path / "set")
    assert (server.waits, server.agents) == ([20, 60, 7, 15], {"lowasc"})


@pytest.mark.parametrize(
    ("refusals", "cause"), [([(503, None)] * 6, "503"), ([(403, None)], "403"), ([(429, "7200")], "wait 120 minutes")]
)
def test_a_server_that_keeps_refusing_is_left_alone(server, tmp_path, refusals, cause):
    server.refusals = list(refusals)
    with pytest.raises(InputError, match=cause):
        download(publish(server, meta=META), output=tmp_path / "set")
    assert len(server.requests) == len(refusals)


def test_an_attempt_that_made_progress_is_no_failure(server, tmp_path):
    source, server.most_bytes = publish(server, audio=AUDIO), 200_000
    download(source, output=tmp_path / "set")
    assert (len(server.requests), sum(server.waits)) == (16, 0)
    server.resumes = False  # now every attempt ends at the same byte
    with pytest.raises(InputError, match="connection ended"):
        download(source, output=tmp_path / "other")


@pytest.mark.parametrize("already", [0, 2_500_000, None])
def test_an_archive_whose_size_is_an_estimate_is_judged_by_its_checksum(server, tmp_path, already):
    archive = replace(publish(server, audio=AUDIO).archives[0], size_bytes=2_000_000, size_is_exact=False)
    (tmp_path / "a.zip").write_bytes(server.files["audio.zip"][:already])
    archives.fetch(archive, server.address, tmp_path / "a.zip")
    assert ((tmp_path / "a.zip").read_bytes(), len(server.requests)) == (server.files["audio.zip"], 1)


def test_a_kill_leaves_no_data_set_and_loses_no_finished_archive(server, tmp_path):
    source, reached, killed = publish(server, meta=META, audio=AUDIO), threading.Event(), threading.Event()
    server.interruptions["audio.zip"] = lambda: (reached.set(), killed.wait(60))
    script = f"from lowasc.data.download import *; download({source!r}, output={str(tmp_path / 'set')!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        reached.wait(60)
        process.kill()
    killed.set()
    assert not (tmp_path / "set").exists()
    with pytest.raises(InputError, match="no audio and no list"):
        load_dataset(tmp_path)
    assert download(source, output=tmp_path / "set").fetched == ("audio.zip",)
    assert (tmp_path / "set/audio/b.wav").stat().st_size == 1_500_000


@pytest.mark.parametrize(
    ("damage", "cause"), [(lambda data: data.replace(b"aaaa", b"cccc"), "checksum"), (lambda data: data * 2, "larger")]
)
def test_a_wrong_archive_is_discarded(server, tmp_path, damage, cause):
    source = publish(server, meta=META, audio=AUDIO)
    sound = server.files["audio.zip"]
    server.files["audio.zip"] = damage(sound)
    with pytest.raises(InputError, match=cause):
        download(source, output=tmp_path / "set")
    assert not (tmp_path / "set").exists()
    server.files["audio.zip"] = sound
    assert download(source, output=tmp_path / "set").fetched == ("audio.zip",)


def test_an_archive_cannot_write_outside_its_folder(server, tmp_path):
    link = zipfile.ZipInfo("set/link")
    link.external_attr = 0o120777 << 16
    for entry in ("set/../../stray.txt", str(tmp_path / "stray.txt"), link):
        with pytest.raises(InputError, match="lies outside"):
            download(publish(server, odd={entry: "text"}), output=tmp_path / "set")
    assert not list(tmp_path.rglob("stray.txt"))


def test_users_files_other_downloads_and_a_full_disk_stop_it_at_once(server, write, tmp_path, monkeypatch):
    source = publish(server, meta=META)
    write("one/notes.txt"), write("two.partial/notes.txt"), write("three.partial/.lowasc-partial")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10))
    with FileLock(tmp_path / "three.partial/lock"):
        for name, cause in {"one": "not empty", "two": "did not make", "three": "running", "four": "disk has"}.items():
            with pytest.raises(InputError, match=cause):
                download(source, output=tmp_path / name)
    assert server.requests == []


@pytest.mark.parametrize("from_folder", [False, True])
def test_esc10_is_taken_from_the_esc50_archive(cli, server, tmp_path, from_folder):
    table = (
        "filename,fold,target,category,esc10,src_file,take\n1-7-A-0.wav,1,0,dog,True,7,A\n2-8-A-2.wav,2,2,pig,False,8,A"
    )
    files = {"meta/esc50.csv": table, "audio/1-7-A-0.wav": "dog", "audio/2-8-A-2.wav": "pig", "LICENSE": "credits"}
    publish(server, master={f"ESC-50-master/{name}": text for name, text in files.items()})
    (tmp_path / "master.zip").write_bytes(server.files["master.zip"])
    mirror = tmp_path if from_folder else server.address
    assert (
        cli("data", "download", "ESC-10", "-o", tmp_path / "esc", "--mirror", mirror, "--json").json["name"] == "esc10"
    )
    [clip] = load_dataset(tmp_path / "esc").clips
    assert (clip.label, clip.group, clip.fold, clip.path.read_text()) == ("dog", "7", 1, "dog")
    assert list((tmp_path / "esc/audio").iterdir()) == [clip.path]
    assert (tmp_path / "esc/LICENSE").read_text() == "credits"


def test_a_missing_archive_names_its_address(cli, server, tmp_path):
    result = cli("data", "download", "esc10", "-o", tmp_path / "esc", "--mirror", server.address)
    assert (result.status, len(server.requests)) == (2, 1)
    assert f"{server.address}/master.zip: cannot be fetched: HTTP Error 404" in result.stderr
