"""Reads a YAML job file as text under dotted keys, within limits of size and nesting."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from oarlock.errors import JobError

MAX_JOB_CHARACTERS = 1 << 20
MAX_JOB_NESTING = 32


@dataclass(frozen=True)
class Entry:
    """A value stays text until its key says what it is. YAML's own guesses would make 1e-3 a string and 010 eight."""

    text: str | None
    place: str


class _Loader(yaml.SafeLoader):
    """PyYAML's time grows with the square of the nesting."""

    def fetch_more_tokens(self) -> None:
        if self.flow_level + len(self.indents) > MAX_JOB_NESTING:
            raise RecursionError
        super().fetch_more_tokens()


def read_entries(path: Path) -> list[tuple[str, Entry]]:
    try:
        if path.is_dir():
            example = min(path.glob("*.yaml"), default=path / "config.yaml")
            raise JobError(f"{path}: is a folder, and -m takes a job file, such as {example}")
        with path.open(encoding="utf-8-sig") as file:
            if len(text := file.read(MAX_JOB_CHARACTERS + 1)) > MAX_JOB_CHARACTERS:
                raise JobError(f"{path}: is over the limit of {MAX_JOB_CHARACTERS:,} characters for a job file")
        root = (loader := _Loader(text)).get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise JobError(f"{path}: not a job file, which has the sections runner and hyper_parameters")
        if _spelt_out(root) > 4 * MAX_JOB_CHARACTERS:
            raise JobError(
                f"{path}: its aliases and sections would spell out to over {4 * MAX_JOB_CHARACTERS:,} characters"
            )
        return list(_flatten(loader, root, "", path))
    except JobError:
        raise
    except OSError as error:
        raise JobError(f"{path}: the job file cannot be read: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise JobError(f"{path}, line {line}: the file is not UTF-8 text; save it as UTF-8") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; write a Windows path in single quotes" if "escape" in str(error.problem) else ""
        raise JobError(f"{path}, line {line}: not valid YAML: {error.problem}{hint}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # PyYAML does not check an escape's number.
        raise JobError(f"{path}: not valid YAML in UTF-8: {str(error).splitlines()[0]}") from error
    except RecursionError:
        raise JobError(
            f"{path}: a section contains itself, or sections are nested over {MAX_JOB_NESTING} deep"
        ) from None


def _spelt_out(root: yaml.Node) -> int:
    """The characters of the dotted keys and their values, without spelling them out."""
    known: dict[int, tuple[int, int]] = {}

    def measure(node: yaml.Node) -> tuple[int, int]:
        """Its counts of values and of characters."""
        if id(node) not in known:
            values, characters = 1, len(node.value)
            for item in () if isinstance(node, yaml.ScalarNode) else node.value:
                name, part = item if isinstance(item, tuple) else (None, item)
                count, length = measure(part)
                values, characters = values + count, characters + length + (measure(name)[1] * count if name else 0)
            known[id(node)] = values, characters
        return known[id(node)]

    return measure(root)[1]


def _flatten(loader: yaml.SafeLoader, node: yaml.MappingNode, prefix: str, path: Path) -> Iterator[tuple[str, Entry]]:
    loader.flatten_mapping(node)  # Applies `<<` merges.
    for name, value in node.value:
        key = f"{prefix}{_text(name)}"
        if isinstance(value, yaml.MappingNode):
            yield from _flatten(loader, value, f"{key}.", path)
        else:
            text = None if value.tag.endswith(":null") else _text(value).strip() or None
            yield key, Entry(text, f"{path}, line {name.start_mark.line + 1}")


def _text(node: yaml.Node) -> str:
    if isinstance(node, yaml.SequenceNode):
        return f"[{', '.join(map(_text, node.value))}]"
    return str(node.value) if isinstance(node, yaml.ScalarNode) else "{...}"
