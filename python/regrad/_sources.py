"""Where a model comes from: a file, a folder, or the Hugging Face Hub."""

import glob
from pathlib import Path, PurePosixPath
from typing import Any

from . import _arguments, _native
from ._arguments import FilePath
from ._errors import Error, text_library, warn

HUB = "hf://"


def local(argument: str, source: FilePath) -> str:
    """The path of a source on this machine. It warns where a folder offers several models."""
    path = _arguments.path(argument, source)
    path, note = download(path) if path.startswith(HUB) else (path, _native.note_on_source(path))
    warn([note] if note else [])
    return path


def download(source: str) -> tuple[str, str]:
    """Fetches one model of hf://owner/name[@revision][/path] into huggingface_hub's cache.

    Returns its path there, and what to tell the user of the other models.
    """
    hub = text_library("huggingface_hub", f"'{source}'")
    owner, name, *within = [*PurePosixPath(source.removeprefix(HUB)).parts, "", ""]
    name, _, revision = name.partition("@")
    if not name or ".." in within:
        raise Error(f"'{source}' must be hf://owner/name, or hf://owner/name/file")
    repository, path = f"{owner}/{name}", PurePosixPath(*within)
    try:
        files, is_online = _listing(hub, repository, revision or None)

        def fetch(names: list[str]) -> Path:
            patterns = [glob.escape(name) for name in names]
            options = {"revision": revision or None, "local_files_only": not is_online}
            return Path(hub.snapshot_download(repository, allow_patterns=patterns, **options))

        wanted = path if path.suffix == ".onnx" else None
        folder = path.parent if wanted else path
        if wanted and str(wanted) not in files:
            models = sorted(file for file in files if file.endswith(".onnx"))
            raise Error(f"it has no such file; its models are {models}")
        settings = [str(folder / name) for name in _native.settings_files()]
        if folder.name == "onnx" and set(files).isdisjoint(settings):
            folder, settings = folder.parent, [str(folder.parent / s) for s in _native.settings_files()]
        own = [str(f.relative_to(folder)) for f in map(PurePosixPath, files) if f.is_relative_to(folder)]
        found = [name for name in settings if name in files]
        models, note = _native.choose_in_source(
            str(fetch(found) / folder) if found else "/nonexistent",
            own,
            str(wanted.relative_to(folder)) if wanted else "",
            f"{HUB}{repository}{'@' * bool(revision)}{revision}" + f"/{folder}" * bool(folder.parts),
        )
        # External data is named after its model.
        root = fetch([str(folder / name) for name in own if name.startswith(tuple(models))])
    except Exception as error:  # the types depend on the version of the hub's client
        raise Error(f"cannot fetch '{source}': {error}") from error
    is_in_reach = PurePosixPath(models[0]).parent.name in ("", "onnx") and models[0].count("/") < 2
    return str(root / folder / ("" if is_in_reach and not wanted else models[0])), note


def _listing(hub: Any, repository: str, revision: str | None) -> tuple[list[str], bool]:
    """The repository's files; or if the hub cannot be reached, those in the cache, and False."""
    try:
        return hub.list_repo_files(repository, revision=revision), True
    except Exception as failure:
        try:
            root = Path(hub.snapshot_download(repository, revision=revision, local_files_only=True, allow_patterns=[]))
        except OSError:
            raise failure from None
        return [file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file()], False
