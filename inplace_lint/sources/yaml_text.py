"""Read YAML as OmegaConf does, except that a tag such as `!include` gives `...` and constructs nothing."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import yaml

from inplace_lint.sources.source import SourceError

MAX_DEPTH = 100

# PyYAML wants a dot and a signed exponent, so it takes `1e-8` and `1.0e8` for text.
_EXPONENT = re.compile(r"[-+]?[0-9]+(?:_[0-9]+)*(?:\.[0-9_]*)?[eE][-+]?[0-9]+$")
_PARSER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_Loader: Any = type("Loader", (_PARSER,), {})
_Loader.add_constructor(None, lambda *_: ...)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_yaml_str)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))


def load_all(text: str, most_nodes: int) -> list[object]:
    """The documents that are not empty. Raises `SourceError`."""
    try:
        _check_depth(text)
        nodes = list(yaml.compose_all(text, _Loader))
        if _size(nodes) > most_nodes:
            raise SourceError("its aliases expand to too much data")
        documents = map(_Loader("").construct_document, nodes)
        return [document for document in documents if document is not None]
    except yaml.MarkedYAMLError as error:
        raise SourceError(f"invalid YAML: {error.problem}", error.problem_mark.line + 1) from None
    except yaml.reader.ReaderError as error:
        raise SourceError(f"invalid YAML: {error.reason}") from None
    except (ValueError, AttributeError, LookupError):
        raise SourceError("invalid YAML: a value does not fit its tag") from None
    except RecursionError:
        raise SourceError("an alias contains itself") from None


def _check_depth(text: str) -> None:
    """libyaml's parser keeps its own stack, but the composer would overflow the process's."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise SourceError(f"it is nested more than {MAX_DEPTH} deep", event.start_mark.line + 1)


def _size(nodes: list[Any]) -> int:
    """With every alias written out."""
    entered = set()

    @cache
    def size(node: Any) -> int:
        if node in entered:
            raise RecursionError
        entered.add(node)
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(size(key) + size(value) for key, value in node.value)
        return 1 + sum(map(size, node.value)) if isinstance(node, yaml.SequenceNode) else 1

    return sum(map(size, nodes))
