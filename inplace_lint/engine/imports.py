"""Find the file that an import names, among the project's files."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from inplace_lint.engine.configurations import Configurations
from inplace_lint.sources.paths import PACKAGE_FILE, folders_above, is_package, is_within
from inplace_lint.sources.read import text_of

_RUNS = re.compile(r"""__name__\s*==\s*["']__main__|^\w.*\.parse_(?:known_)?args\(""", re.MULTILINE)
_IMPORTS_RELATIVELY = re.compile(r"^from\s+\.", re.MULTILINE)
_IMPORTED_NAME = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)

# The analysis has its own models of these. A file of the project never stands in for one.
_MODELLED = {"torch", "numpy", "math", "typing", "functools", "copy", "collections", "os", *sys.builtin_module_names}

# A file with one of these names is meant only if Python itself would find it first, which a guess cannot show.
_INSTALLED = sys.stdlib_module_names | {
    *("PIL", "accelerate", "apex", "cv2", "datasets", "deepspeed", "diffusers", "einops", "gym", "gymnasium", "h5py"),
    *("hydra", "jax", "kornia", "librosa", "lightning", "matplotlib", "mmcv", "onnx", "pandas", "pytorch_lightning"),
    *("scipy", "skimage", "sklearn", "tensorboard", "tensorboardX", "tensorflow", "timm", "torch_geometric"),
    *("torchaudio", "torchvision", "tqdm", "transformers", "triton", "wandb", "yaml"),
}


class Resolver:
    """Imports resolve as for a script run from its own folder, then from the package and project roots."""

    def __init__(
        self,
        files: Collection[str],
        root: str,
        source_roots: Iterable[str] = (),
        replaced: Mapping[str, str] | None = None,
    ) -> None:
        self._replaced = replaced or {}
        self._files = {path for path in files if path.endswith(".py")}
        self._root = root
        self._source_roots = tuple(source_roots)
        self._folders: set[str] = set()
        for folder in {os.path.dirname(path) for path in self._files}:
            self._folders.update(folders_above(folder))
        self.configurations = Configurations(files, root, self._replaced)
        self._answers: dict[tuple[str, str, int], list[str]] = {}
        self._search_paths: dict[str, list[str]] = {}
        self._programs: dict[str, set[str]] = {}

    def resolve(self, importer: str, module: str, level: int) -> str | None:
        folder = os.path.dirname(importer)
        question = (folder, module, level)
        if question not in self._answers:
            parts = module.split(".") if module else []
            self._answers[question] = self._relative(folder, parts, level) if level else self._absolute(folder, parts)
        candidates = [path for path in self._answers[question] if level or path != importer]
        if len(candidates) > 1 and candidates[0].startswith(folder + os.sep + module.partition(".")[0]):
            # Python puts a script's folder first on `sys.path`, but not the folder of a module that is imported.
            imported = self._is_package(folder) or os.path.basename(folder) == module.partition(".")[0]
            if imported and folder != self._root and not self._runs_from_its_folder(importer):
                return candidates[1]
        return candidates[0] if candidates else None

    def _runs_from_its_folder(self, path: str) -> bool:
        """A script does, and so does `trainer.py` once a script beside it says `from trainer import Trainer`."""
        folder = os.path.dirname(path)
        if folder not in self._programs:
            scripts = (it for it in self._files if os.path.dirname(it) == folder and _is_script(it, self._replaced))
            names = (name for it in scripts for name in _IMPORTED_NAME.findall(text_of(it, self._replaced)))
            self._programs[folder] = {os.path.join(folder, f"{name}.py") for name in names}
        return path in self._programs[folder] or _is_script(path, self._replaced)

    def submodule(self, package: str, name: str) -> str | None:
        folder = os.path.dirname(package) if os.path.basename(package) == PACKAGE_FILE else package
        return self._find(folder, name.split("."))

    def _find(self, folder: str, parts: list[str]) -> str | None:
        """Python's order within one folder: a package, a module, then a folder with no `__init__.py`."""
        base = os.path.join(folder, *parts)
        if (init := os.path.join(base, PACKAGE_FILE)) in self._files:
            return init
        if parts and base + ".py" in self._files:
            return base + ".py"
        return base if base in self._folders else None

    def _relative(self, folder: str, parts: list[str], level: int) -> list[str]:
        for _ in range(level - 1):
            folder = os.path.dirname(folder)
        found = self._find(folder, parts)
        return [found] if found else []

    def _absolute(self, folder: str, parts: list[str]) -> list[str]:
        """Each meaning that the import can have, likeliest first."""
        if not parts or parts[0] not in self._places or parts[0] in _MODELLED:
            return []
        installed = parts[0] in _INSTALLED
        matches = [
            found
            for place in self._search_path(folder)
            if place in self._places[parts[0]]
            and (found := self._find(place, parts))
            and (not installed or self._hides_installed(place, parts))
        ]
        if not matches and not installed:
            return self._guess(folder, parts)
        # A folder with no `__init__.py` comes last, as in Python, unless the importer lies in it.
        return sorted(matches, key=lambda path: path not in self._files and not is_within(folder, path))

    def _hides_installed(self, place: str, parts: list[str]) -> bool:
        if self._is_package(place) and place != self._root:
            return False
        # A bare folder hides nothing. But `datasets/` is as often the project's own as a library is installed.
        return parts[0] not in sys.stdlib_module_names or self._find(place, parts[:1]) in self._files

    def _is_package(self, folder: str) -> bool:
        return is_package(folder, self._files.__contains__)

    def _search_path(self, folder: str) -> list[str]:
        """The folders that may be on `sys.path` when a file in `folder` runs, likeliest first."""
        if folder not in self._search_paths:
            upward = []
            for ancestor in folders_above(folder):
                upward.append(ancestor)
                if not self._is_package(ancestor) and (ancestor == self._root or not is_within(ancestor, self._root)):
                    break
            plain = [place for place in upward if not self._is_package(place) or place == self._root]
            sources = [os.path.join(place, "src") for place in (*plain, self._root)]
            places = [folder, *plain, *self._source_roots, self._root, *sources, *upward]
            self._search_paths[folder] = list(dict.fromkeys(places))
        return self._search_paths[folder]

    def _guess(self, folder: str, parts: list[str]) -> list[str]:
        """What an edit of `sys.path` must have meant: the only match, or the only one nearest to the importer."""
        matches = {place: found for place in self._places[parts[0]] if (found := self._find(place, parts))}
        for ancestor in folders_above(folder):
            near = [place for place in matches if is_within(place, ancestor)]
            near = [place for place in near if not self._is_package(place)] or near
            if near:
                return [matches[near[0]]] if len(near) == 1 else []
        return []

    @cached_property
    def _places(self) -> dict[str, set[str]]:
        """For each name, the folders that hold a module or a package of that name."""
        places = defaultdict(set)
        for path in (*self._files, *self._folders):
            folder, name = os.path.split(path)
            places[name.removesuffix(".py")].add(folder)
        return places


def _is_script(path: str, replaced: Mapping[str, str]) -> bool:
    if not path.endswith(".py"):
        return True
    text = text_of(path, replaced)
    return bool(_RUNS.search(text)) and not _IMPORTS_RELATIVELY.search(text)
