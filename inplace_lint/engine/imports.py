"""Find the file that an import names, among the project's files."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

_INIT = "__init__.py"

# The analysis has its own models of these. A file of the project never stands in for one.
_MODELLED = frozenset({"torch", "numpy", "math", "builtins", "typing", "functools", "itertools", "copy", "collections"})

# A file with one of these names is meant only if Python itself would find it first, which a guess cannot show.
_INSTALLED = sys.stdlib_module_names | {
    *("PIL", "accelerate", "apex", "cv2", "datasets", "deepspeed", "diffusers", "einops", "gym", "gymnasium", "h5py"),
    *("hydra", "jax", "kornia", "librosa", "lightning", "matplotlib", "mmcv", "onnx", "pandas", "pytorch_lightning"),
    *("scipy", "skimage", "sklearn", "tensorboard", "tensorboardX", "tensorflow", "timm", "torch_geometric"),
    *("torchaudio", "torchvision", "tqdm", "transformers", "triton", "wandb", "yaml"),
}


class Resolver:
    """Answers from the list of files alone, so that it never reads the disk."""

    def __init__(self, files: Iterable[str], root: str, source_roots: Iterable[str] = ()) -> None:
        self._files = {path for path in files if path.endswith(".py")}
        self._root = root
        self._source_roots = tuple(source_roots)
        self._folders: set[str] = set()
        for folder in {os.path.dirname(path) for path in self._files}:
            self._folders.update(_ancestors(folder))
        self._answers: dict[tuple[str, str, int], str | None] = {}
        self._search_paths: dict[str, list[str]] = {}

    def resolve(self, importer: str, module: str, level: int) -> str | None:
        question = (importer.rpartition(os.sep)[0], module, level)
        if question not in self._answers:
            folder, parts = os.path.dirname(importer), module.split(".") if module else []
            found = self._relative(folder, parts, level) if level else self._absolute(folder, parts)
            self._answers[question] = found
        return self._answers[question]

    def submodule(self, package: str, name: str) -> str | None:
        folder = os.path.dirname(package) if os.path.basename(package) == _INIT else package
        return self._find(folder, name.split("."))

    def _find(self, folder: str, parts: list[str]) -> str | None:
        """Python's order within one folder: a package, a module, then a folder with no `__init__.py`."""
        base = os.path.join(folder, *parts)
        if (init := os.path.join(base, _INIT)) in self._files:
            return init
        if parts and base + ".py" in self._files:
            return base + ".py"
        return base if base in self._folders else None

    def _relative(self, folder: str, parts: list[str], level: int) -> str | None:
        for _ in range(level - 1):
            folder = os.path.dirname(folder)
        return self._find(folder, parts)

    def _absolute(self, folder: str, parts: list[str]) -> str | None:
        if not parts or parts[0] in _MODELLED or parts[0] in sys.builtin_module_names:
            return None
        installed = parts[0] in _INSTALLED
        bare_folder = None
        for place in self._search_path(folder):
            found = self._find(place, parts)
            if found is None or (installed and not self._shadows(place, parts[0], folder)):
                continue
            if found in self._files:
                return found
            bare_folder = bare_folder or found
        if bare_folder is not None or installed:
            return bare_folder
        return self._guess(folder, parts)

    def _shadows(self, place: str, name: str, importer_folder: str) -> bool:
        """Whether `name` in `place` hides an installed module of that name."""
        top = self._find(place, [name])
        if name in sys.stdlib_module_names:
            return top in self._files and not self._is_package(place)
        # `datasets` is a library, and also the usual name of a research project's own package.
        inside = (importer_folder + os.sep).startswith(os.path.join(place, name) + os.sep)
        if top in self._files:
            return place == self._root or not self._is_package(place)
        return not inside and not self._is_package(place)

    def _is_package(self, folder: str) -> bool:
        return os.path.join(folder, _INIT) in self._files

    def _search_path(self, folder: str) -> list[str]:
        """The folders that may be on `sys.path` when a file in `folder` runs, likeliest first."""
        if folder not in self._search_paths:
            upward = []
            for ancestor in _ancestors(folder):
                upward.append(ancestor)
                inside = (ancestor + os.sep).startswith(self._root.rstrip(os.sep) + os.sep)
                if not self._is_package(ancestor) and (ancestor == self._root or not inside):
                    break
            # Inside a package, `import utils` means the top-level one. Its sibling is meant only if there is none.
            plain = [place for place in upward if not self._is_package(place) or place == self._root]
            sources = [os.path.join(place, "src") for place in (*plain, self._root)]
            places = [*plain, *self._source_roots, self._root, *sources, *upward]
            self._search_paths[folder] = [place for place in dict.fromkeys(places) if place in self._folders]
        return self._search_paths[folder]

    def _guess(self, folder: str, parts: list[str]) -> str | None:
        """What an edit of `sys.path` must have meant: the only match, or the only one nearest to the importer."""
        places = self._places.get(parts[0], ())
        matches = {place: found for place in places if (found := self._find(place, parts))}
        for ancestor in _ancestors(folder):
            prefix = ancestor.rstrip(os.sep) + os.sep
            near = {place: found for place, found in matches.items() if (place + os.sep).startswith(prefix)}
            if len(near) > 1:
                near = {place: found for place, found in near.items() if not self._is_package(place)} or near
            if near:
                return near.popitem()[1] if len(near) == 1 else None
        return None

    @cached_property
    def _places(self) -> dict[str, set[str]]:
        """For each name, the folders that hold a module or a package of that name."""
        above_root = set(_ancestors(self._root))
        places = defaultdict(set)
        for path in (*self._files, *(self._folders - above_root)):
            folder, name = os.path.split(path)
            places[name.removesuffix(".py")].add(folder)
        return places


def _ancestors(folder: str) -> Iterator[str]:
    """`folder`, then each folder above it."""
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)
