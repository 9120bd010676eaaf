"""A mock of the Hub on loopback, and the real client pointed at it and at nothing else."""

import base64
import hashlib
import json
import os
import re
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

TOKEN = "hf_dummy"
LFS_SUFFIXES = (".safetensors", ".parquet", ".onnx")
LICENCES = ("apache-2.0", "mit", "cc-by-4.0", "cc-by-nc-4.0", "other")
REPO = r"(?P<repo>[^/]+/[^/]+)"
API = rf"/api/(?P<kind>model|dataset)s/{REPO}"


class HubError(Exception):
    """A status, and the Hub's code for the error."""


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        name = hashlib.sha1(
            f"{len(self.commits)}{[*map(compute_etag, files, files.values())]}".encode()
        ).hexdigest()
        self.commits[name] = {".gitattributes": b"*.parquet filter=lfs\n", **files}

    def change(self, files):
        """A commit by other means. None deletes a file."""
        self.commit({name: data for name, data in (self.files | files).items() if data is not None})


def compute_etag(name, data):
    if name.endswith(LFS_SUFFIXES):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.requests, self.corrupted = {}, {}, [], set()
        self.failures = {}
        """The status, or a page to send with 200, for every request whose path holds the key."""
        self.etag_function = compute_etag

    def add(self, name, files, private=True):
        """`name` is user/repo or datasets/user/repo."""
        self.repos[name] = Repo(private)
        self.repos[name].commit(files)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        self.response_headers, status = {}, 200
        try:
            answer = self.route()
        except HubError as error:
            status, code, *body = error.args
            answer, self.response_headers["X-Error-Code"] = body[0] if body else {"error": code}, code
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **self.response_headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def route(self):
        for part, status in self.server.failures.items():
            if part in self.path:
                if isinstance(status, bytes):
                    return status
                raise HubError(status, "Refused")
        for pattern, answer in {
            "/api/repos/create": self.create,
            "/api/validate-yaml": self.validate,
            rf"{API}(?:/revision/(?P<revision>[^/]+))?": self.info,
            rf"{API}/tree/(?P<revision>[^/]+)(?:/(?P<directory>.*))?": self.tree,
            rf"{API}/paths-info/(?P<revision>[^/]+)": self.paths,
            rf"{API}/preupload/main": self.preupload,
            rf"{API}/commit/main": self.commit,
            r"/.*\.git/info/lfs/objects/batch": self.batch,
            r"/upload/(?P<oid>\w+)": self.store,
            r"/download/(?P<oid>\w+)": lambda oid: self.server.blobs[oid],
            rf"/(?:(?P<kind>dataset)s/)?{REPO}/resolve/(?P<revision>[^/]+)/(?P<name>.+)": self.resolve,
        }.items():
            if match := re.fullmatch(pattern, unquote(urlsplit(self.path).path)):
                return answer(**match.groupdict())
        raise HubError(404, "NoSuchRoute")

    @property
    def is_authorized(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def find(self, kind, repo, revision=None):
        repository = self.server.repos.get("datasets/" * (kind == "dataset") + repo)
        if repository is None or (repository.private and not self.is_authorized):
            raise HubError(404 if self.is_authorized else 401, "RepoNotFound")
        commit = repository.head if revision in (None, "main") else revision
        if commit not in repository.commits:
            raise HubError(404, "RevisionNotFound")
        self.response_headers["X-Repo-Commit"] = commit
        return repository, commit, repository.commits[commit]

    def create(self):
        if not self.is_authorized:
            raise HubError(403, "Forbidden")
        request = json.loads(self.body)
        name = (
            "datasets/" * (request.get("type") == "dataset") + f"{request['organization']}/{request['name']}"
        )
        if name in self.server.repos:
            raise HubError(409, "Conflict", {"error": "Exists", "url": f"{self.server.url}/{name}"})
        self.server.add(name, {}, private=request.get("private", request.get("visibility") == "private"))
        return {"url": f"{self.server.url}/{name}"}

    def validate(self):
        licence = re.search(r"^license: (.*)", json.loads(self.body)["content"], re.MULTILINE)
        if licence and licence[1] not in LICENCES:
            raise HubError(400, "BadCard", {"errors": [{"message": f'"license" must be one of {LICENCES}'}]})
        return {}

    def info(self, kind, repo, revision):
        repository, commit, files = self.find(kind, repo, revision)
        siblings = [{"rfilename": name} for name in files]
        return {"id": repo, "sha": commit, "private": repository.private, "siblings": siblings}

    def entries(self, *where):
        files = self.find(*where)[2]
        directories = {name.rpartition("/")[0] for name in files} - {""}
        return [{"type": "directory", "path": name, "oid": "0"} for name in directories] + [
            {"type": "file", "path": name, "size": len(data), "oid": compute_etag(name, data)}
            for name, data in files.items()
        ]

    def tree(self, kind, repo, revision, directory):
        is_recursive = "recursive=true" in self.path.lower()
        entries = self.entries(kind, repo, revision)
        repository = [
            e
            for e in entries
            if e["path"].rpartition("/")[0] == (directory or "") or (is_recursive and not directory)
        ]
        if not repository:
            raise HubError(404, "EntryNotFound")
        return repository

    def paths(self, kind, repo, revision):
        request = parse_qs(self.body.decode())["paths"]
        return [entry for entry in self.entries(kind, repo, revision) if entry["path"] in request]

    def resolve(self, kind, repo, revision, name):
        files = self.find(kind, repo, revision)[2]
        if name not in files:
            raise HubError(404, "EntryNotFound")
        data = files[name][::-1] if name in self.server.corrupted else files[name]
        etag = f'"{self.server.etag_function(name, files[name])}"'
        if not name.endswith(LFS_SUFFIXES):
            self.response_headers["ETag"] = etag
            return data
        self.server.blobs[oid := compute_etag(name, data)] = data
        location = f"{self.server.url}/download/{oid}"
        self.response_headers |= {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": len(data)}
        raise HubError(302, "Found")

    def preupload(self, kind, repo):
        names = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {name: "lfs" if name.endswith(LFS_SUFFIXES) else "regular" for name in names}
        return {
            "files": [{"path": n, "uploadMode": mode, "shouldIgnore": False} for n, mode in modes.items()]
        }

    def batch(self):
        return {
            "objects": [
                {**item, "actions": {"upload": {"href": f"{self.server.url}/upload/{item['oid']}"}}}
                for item in json.loads(self.body)["objects"]
            ]
        }

    def store(self, oid):
        self.server.blobs[oid] = self.body
        return {}

    def commit(self, kind, repo):
        repository, head, _ = self.find(kind, repo)
        header, *lines = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", head) != head:
            raise HubError(412, "BranchMoved")
        changes = {}
        for key, value in ((line["key"], line["value"]) for line in lines):
            data = base64.b64decode(value["content"]) if key == "file" else None
            changes[value["path"]] = self.server.blobs[value["oid"]] if key == "lfsFile" else data
        repository.change(changes)
        address = f"{self.server.url}/{'datasets/' * (kind == 'dataset')}{repo}"
        return {"commitUrl": f"{address}/commit/{repository.head}", "commitOid": repository.head}


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    import datasets
    from huggingface_hub import HfFileSystem, constants

    server, directory = Hub(), tmp_path_factory.mktemp("hf")
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name, value in {"HF_HOME": directory, "HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, str(value))
    # Both libraries read their settings on import.
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(directory),
        "HF_HUB_CACHE": str(directory / "hub"),
        "HF_TOKEN_PATH": str(directory / "token"),
        "HF_STORED_TOKENS_PATH": str(directory / "stored_tokens"),
        "AGENT_HARNESSES_PATH": str(directory / "harnesses.json"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_ETAG_TIMEOUT": 10,
        "HF_HUB_DOWNLOAD_TIMEOUT": 10,
    }.items():
        monkeypatch.setattr(constants, name, value, raising=False)
    for name, value in {
        "HF_ENDPOINT": server.url,
        "HUB_DATASETS_URL": server.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
        "HF_DATASETS_CACHE": directory / "datasets",
        "DOWNLOADED_DATASETS_PATH": directory / "downloads",
        "HF_HUB_OFFLINE": False,
        "HF_UPDATE_DOWNLOAD_COUNTS": False,  # these two would call other hosts
        "USE_PARQUET_EXPORT": False,
    }.items():
        monkeypatch.setattr(datasets.config, name, value)
    HfFileSystem.clear_instance_cache()
    resolve_address, other_addresses = socket.getaddrinfo, []

    def resolve_only_mock(host, port, *arguments, **options):
        if (host, port) != server.server_address:
            other_addresses.append((host, port))
            raise RuntimeError(f"{host}:{port} is not the mock")
        return resolve_address(host, port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_only_mock)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
    assert not other_addresses


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
