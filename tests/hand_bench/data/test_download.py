import http.server
import io
import threading
import zipfile

import numpy as np
import pytest
import scipy.io

from hand_bench import load
from hand_bench.data.builtin import ge, rhd
from hand_bench.data.readers import download


class RangeHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path == self.server.path else 404)
        self.send_header("Content-Length", str(len(self.server.data)))
        self.end_headers()

    def do_GET(self):
        server, data = self.server, self.server.data
        if self.path == "/redirect":
            self.send_response(302)
            self.send_header("Location", server.path)
            return self.end_headers()
        if self.path != server.path or server.sent >= server.fail_after:
            return self.send_error(404 if self.path != server.path else 503)
        ranged = server.ranges and "Range" in self.headers
        self.send_response(206 if ranged else 200)
        if ranged:
            start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.send_header("Content-Range", f"bytes {start}-{min(end, len(data) - 1)}/{len(data)}")
            data = data[start : end + 1]
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        server.sent += len(data)
        server.requests += 1
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def archive(tmp_path_factory, fake_rhd, zipped):
    return zipped(fake_rhd(tmp_path_factory.mktemp("publisher"), train=20, test=2, side=64)).read_bytes()


@pytest.fixture
def server(archive, monkeypatch):
    """A mock of the publisher, so that no test can reach the real one."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler) as server:
        server.data, server.ranges, server.fail_after = archive, True, float("inf")
        server.sent = server.requests = 0
        server.path = "/rhd.zip"
        server.url = f"http://127.0.0.1:{server.server_port}/rhd.zip"
        monkeypatch.setattr(rhd, "URL", server.url)
        monkeypatch.setattr(rhd, "ARCHIVE_BYTES", len(archive))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(cli, server):
    return lambda *more: cli("prepare", "rhd-finger", "--download", "--partial", *more)


def list_downloads(home):
    return [path for path in (home / "downloads").rglob("*") if path.is_file()]


def test_download_requires_accepting_terms(fetch, server, monkeypatch):
    status, _, err = fetch()
    assert status == 1
    assert "research only" in err and "--yes" in err
    for answer, status in (("n", 1), ("y", 0)):
        assert server.requests == 0
        typed = io.StringIO(f"{answer}\n")
        typed.isatty = lambda: True
        monkeypatch.setattr("sys.stdin", typed)
        assert fetch()[0] == status


def test_download_prepares_every_rhd_dataset(fetch, server, home, noise):
    status, _, err = fetch("--yes")
    assert status == 0, err
    assert "research only" in err
    assert np.array_equal(load("rhd-sides", "train", partial=True)[19]["image"], noise(19, (64, 64)))
    assert {path.parent.name for path in list_downloads(home)} == {"color", "mask"}
    assert server.requests < 10


def test_test_split_fetches_only_its_ranges(fetch, server, archive, monkeypatch):
    monkeypatch.setattr(download, "REQUEST_BYTES", 10_000)
    assert fetch("--yes", "--split", "test")[0] == 0
    assert len(load("rhd-finger", "test", partial=True)) == 2
    assert server.sent < len(archive) / 10


def test_interrupted_download_resumes_and_repairs_files(fetch, server, archive, home, monkeypatch):
    monkeypatch.setattr(download, "REQUEST_BYTES", 30_000)
    server.fail_after = len(archive) * 0.4
    status, _, err = fetch("--yes")
    assert status == 1, err
    assert "again to resume" in err
    assert not (home / "prepared").exists()
    damaged = list_downloads(home)[0]
    original = damaged.read_bytes()
    damaged.write_bytes(original[:10])
    server.fail_after, server.sent = float("inf"), 0
    assert fetch("--yes")[0] == 0
    assert (len(list_downloads(home)), damaged.read_bytes()) == (44, original)
    assert server.sent < len(archive) * 0.4


def test_damaged_bytes_are_never_kept(fetch, server, archive, home):
    name = "RHD_published_v2/evaluation/color/00001.png"
    at = zipfile.ZipFile(io.BytesIO(archive)).getinfo(name).header_offset + 500
    server.data = archive[:at] + bytes([archive[at] ^ 1]) + archive[at + 1 :]
    status, _, err = fetch("--yes", "--split", "test")
    assert status == 1, err
    assert "CRC" in err
    assert [path.name for path in list_downloads(home)] == ["00000.png"]
    server.data = archive
    assert fetch("--yes", "--split", "test")[0] == 0


def test_archive_size_is_checked_except_for_mirrors(fetch, server, monkeypatch):
    monkeypatch.setattr(rhd, "ARCHIVE_BYTES", 7)
    assert "not the published 7" in fetch("--yes")[2]
    assert fetch("--yes", "--split", "test", "--url", server.url)[0] == 0


def test_member_outside_target_raises(fetch, server, archive, home):
    file = io.BytesIO(archive)
    with zipfile.ZipFile(file, "a") as changed:
        changed.writestr("../evaluation/color/00000.png", b"")
    server.data = file.getvalue()
    assert "points outside" in fetch("--yes", "--url", server.url)[2]
    assert list_downloads(home) == []


def test_server_without_ranges_sends_whole_zip(fetch, server, home):
    server.ranges = False
    assert fetch("--yes", "--split", "test")[0] == 0
    assert sorted(path.name for path in list_downloads(home)) == ["00000.png"] * 2 + ["00001.png"] * 2


def test_server_error_is_named_without_resume_hint(fetch, server):
    err = fetch("--yes", "--url", f"{server.url}.gone")[2]
    assert "404" in err and "resume" not in err
    server.data = b"<html>Please log in to continue</html>"
    err = fetch("--yes", "--url", server.url)[2]
    assert "not a zip" in err and "resume" not in err


@pytest.mark.parametrize("supports_ranges", [True, False])
@pytest.mark.parametrize("path", ["/a%2Fb%7E c.zip?signature=x%2Fy%2B%3D&to=a%3Ab", "/redirect"])
def test_signed_url_is_sent_unchanged(fetch, server, path, supports_ranges):
    server.path, server.ranges = "/a%2Fb%7E%20c.zip?signature=x%2Fy%2B%3D&to=a%3Ab", supports_ranges
    status, _, err = fetch("--yes", "--split", "test", "--url", server.url.replace("/rhd.zip", path))
    assert status == 0, err


def test_ge_real_download_keeps_only_the_test_set(
    server, cli, tmp_path, save, noise, zipped, home, monkeypatch
):
    directory = tmp_path / "hand-graph-cnn-2f59/data/real_world_testset"
    save(directory / "images/00000.jpg", noise(0, (256, 256)))
    fingers = [(2.5 * finger - 5, -2.5 * joint, 50) for finger in range(5) for joint in range(4)]
    scipy.io.savemat(directory / "pose_gt.mat", {"pose_gt": [[(0, 8, 50), *fingers]]})
    camera = {"cam_param": [[1000, 1000, 640, 360]], "bbox": [[384, 104, 512, 512]]}
    scipy.io.savemat(directory / "params.mat", camera)
    (directory.parents[1] / "weights.pth").write_bytes(b"large")
    server.data = zipped(directory.parents[1]).read_bytes()
    monkeypatch.setattr(ge, "URL", server.url)
    assert "non-commercial" in cli("prepare", "ge-real", "--download")[2]
    assert server.requests == 0
    status, _, err = cli("prepare", "GE-Real", "--download", "--yes", "--partial")
    assert status == 0, err
    assert sorted(path.name for path in list_downloads(home)) == ["00000.jpg", "params.mat", "pose_gt.mat"]
    mask = np.asarray(load("ge-real", "test", partial=True)[0]["mask"])
    assert mask[68, [78, 103, 115, 128, 153, 178]].tolist() == [1, 3, 255, 4, 5, 6]
