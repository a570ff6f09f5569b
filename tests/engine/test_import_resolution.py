import pytest

from inplace_lint.engine.imports import Resolver


@pytest.mark.parametrize(
    ("files", "module", "expected"),
    [
        # The first file is the importer.
        ("a/train.py a/models.py b/models.py models.py", "models", "a/models.py"),
        ("a/b/train.py a/models.py models.py", "models", "a/models.py"),
        ("tools/train.py src/pkg/__init__.py src/pkg/net.py", "pkg.net", "src/pkg/net.py"),
        ("train.py net.py net/__init__.py", "net", "net/__init__.py"),
        ("train.py net/layers.py", "net", "net"),
        ("a/train.py a/net/x.py net.py", "net", "net.py"),
        ("pkg/net.py pkg/__init__.py pkg/utils.py utils.py", "utils", "utils.py"),
        ("pkg/net.py pkg/__init__.py pkg/utils.py", "utils", "pkg/utils.py"),
        ("utils/plot.py utils/utils.py", "utils", "utils"),
        ("models/models.py models/layers.py", "models", "models"),
        ("a/train.py a/utils.py utils/io.py", "utils.io", "utils/io.py"),
        # What an edit of sys.path must have meant.
        ("tools/train.py lib/nets/vgg.py", "nets.vgg", "lib/nets/vgg.py"),
        ("tools/train.py a/net.py b/net.py", "net", None),
        ("a/tools/train.py a/lib/net.py b/lib/net.py", "net", "a/lib/net.py"),
        # Installed modules.
        ("pkg/net.py pkg/__init__.py pkg/torch/__init__.py", "torch", None),
        ("garage/net.py garage/torch/nn.py", "torch.nn", None),
        ("utils/net.py utils/math.py", "math", None),
        ("pkg/net.py pkg/__init__.py pkg/random.py", "random", None),
        ("train.py extras/random.py", "random", None),
        ("train.py logging/setup.py", "logging", None),
        ("train.py vendor/torchvision/models.py", "torchvision.models", None),
        ("train.py parser.py statistics.py", "statistics", "statistics.py"),
        ("train.py datasets/mnist.py", "datasets.mnist", "datasets/mnist.py"),
        ("timm/models/a.py timm/__init__.py timm/layers/__init__.py", "timm.layers", "timm/layers/__init__.py"),
        # Relative imports.
        ("pkg/a/net.py pkg/b.py", "..b", "pkg/b.py"),
        ("pkg/net.py pkg/__init__.py", ".", "pkg/__init__.py"),
        ("pkg/net.py pkg/math.py", ".math", "pkg/math.py"),
        ("pkg/net.py b.py", ".b", None),
    ],
)
def test_import_names_the_right_file(tmp_path, files, module, expected):
    paths = [str(tmp_path / name) for name in files.split()]
    name = module.lstrip(".")
    found = Resolver(paths, str(tmp_path)).resolve(paths[0], name, len(module) - len(name))
    assert found == (expected and str(tmp_path / expected))


def test_a_script_inside_a_package_sees_its_own_folder_first(tmp_path):
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp/train.py").write_text("import models\nif __name__ == '__main__': pass")
    paths = [str(tmp_path / name) for name in ("exp/train.py", "exp/models.py", "exp/__init__.py", "models.py")]
    assert Resolver(paths, str(tmp_path)).resolve(paths[0], "models", 0) == paths[1]


@pytest.mark.parametrize(("imports", "expected"), [("from trainer import fit", 1), ("from exp.trainer import fit", 2)])
def test_a_module_that_a_script_imports_by_its_bare_name_shares_its_folder(tmp_path, imports, expected):
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp/trainer.py").write_text("import utils")
    (tmp_path / "exp/main.py").write_text(f"{imports}\nif __name__ == '__main__': fit()")
    names = "exp/trainer.py", "exp/utils.py", "utils.py", "exp/main.py", "exp/__init__.py"
    paths = [str(tmp_path / name) for name in names]
    assert Resolver(paths, str(tmp_path)).resolve(paths[0], "utils", 0) == paths[expected]


def test_a_source_root_settles_a_tie(tmp_path):
    paths = [str(tmp_path / name) for name in ("train.py", "a/net.py", "b/net.py")]
    assert Resolver(paths, str(tmp_path), [str(tmp_path / "b")]).resolve(paths[0], "net", 0) == paths[2]


def test_a_root_that_is_a_package_can_import_itself(tmp_path):
    paths = [str(tmp_path / "pkg" / name) for name in ("a.py", "b.py", "__init__.py")]
    resolver = Resolver(paths, str(tmp_path / "pkg"))
    assert resolver.resolve(paths[0], "pkg.b", 0) == resolver.submodule(paths[2], "b") == paths[1]
    assert resolver.submodule(paths[1], "a") is None
