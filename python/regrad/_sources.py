"""Where a model comes from: a file, a folder, or the Hugging Face Hub."""

from pathlib import Path, PurePosixPath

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
    parts = PurePosixPath(source.removeprefix(HUB)).parts
    if len(parts) < 2 or {"..", "/"} & set(parts):
        raise Error(f"'{source}' must be hf://owner/name, or hf://owner/name/file")
    repository = _Repository("/".join(parts[:2]))
    try:
        return repository.fetch_model(PurePosixPath(*parts[2:]))
    except Exception as error:  # the types depend on the version of the hub's client
        raise Error(f"cannot fetch '{source}': {error}") from error


class _Repository:
    def __init__(self, name: str) -> None:
        self._hub = text_library("huggingface_hub", f"'{HUB}{name}'")
        self._name = name
        self._id, _, revision = name.partition("@")
        self._revision = revision or None
        self._is_offline = False

    def fetch_model(self, path: PurePosixPath) -> tuple[str, str]:
        files = self._files()
        is_file = path.suffix == ".onnx"
        if is_file and str(path) not in files:
            raise Error(
                f"it has no such file; its models are {[f for f in files if f.endswith('.onnx')]}"
            )
        folder = path.parent if is_file else path
        if folder.name == "onnx" and not self._settings(files, folder):
            folder = folder.parent
        within = [
            f.relative_to(folder) for f in map(PurePosixPath, files) if f.is_relative_to(folder)
        ]
        # The settings may name the model. Any that are there give the folder's place.
        settings = [self._fetch(folder, name) for name in self._settings(files, folder)]
        wanted = str(path.relative_to(folder)) if is_file else ""
        name = HUB + str(self._name / folder)
        place = str(settings[0]) if settings else name
        models, note = _native.choose_in_source(place, list(map(str, within)), wanted, name)
        # External data is named after its model.
        root, *_ = [self._fetch(folder, str(f)) for f in within if str(f).startswith(tuple(models))]
        is_in_reach = str(PurePosixPath(models[0]).parent) in (".", "onnx")
        return str(root if is_in_reach and not is_file else root / models[0]), note

    def _files(self) -> list[str]:
        """Where the hub cannot be reached, those in the cache."""
        try:
            return list(self._hub.list_repo_files(self._id, revision=self._revision))
        except Exception as failure:
            self._is_offline = True
            try:
                root = Path(
                    self._hub.snapshot_download(
                        self._id, revision=self._revision, local_files_only=True, allow_patterns=[]
                    )
                )
            except OSError:
                raise failure from None
        return [file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file()]

    @staticmethod
    def _settings(files: list[str], folder: PurePosixPath) -> list[str]:
        return [name for name in _native.settings_files() if str(folder / name) in files]

    def _fetch(self, folder: PurePosixPath, name: str) -> Path:
        """Returns where `folder` is in the cache."""
        path = self._hub.hf_hub_download(
            self._id, str(folder / name), revision=self._revision, local_files_only=self._is_offline
        )
        return Path(path).parents[name.count("/")]
