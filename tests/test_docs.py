"""The manual is followed as a user would follow it. docs/README.md says which blocks run."""

import importlib
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.main
from markdown_it import MarkdownIt

import oarlock as ok
from docs.reference import MODULES, public_names
from oarlock.cli import app, main
from oarlock.cluster import Cluster, Jobs
from oarlock.serve import server
from tests.needs import require

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
OPTION = re.compile(r"(?<![\w-])--?[a-zA-Z][\w-]*")


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *fences):
    return [token for token in tokens(page) if token.type == "fence" and token.info in fences]


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


class Shell:
    """Runs `oarlock` in this process. Its server takes a free port, and stays up to the end of the page."""

    def __init__(self, stack):
        self._stack, self._url = stack, None

    def run(self, line):
        match shlex.split(line, comments=True):
            case ["oarlock", *arguments]:
                with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
                    patch.setattr("oarlock.serve.Server", self._serve)
                    patch.setattr(server, "hide_libraries_from_collector", lambda engine: None)
                    main(arguments)
                assert stop.value.code == 0, line
            case ["curl", address, *arguments]:
                url = f"{self._url}/{address.removeprefix('localhost:8000/')}"
                self._call("curl", "--fail-with-body", "--noproxy", "*", url, *arguments)
            case [program, *arguments]:
                require(sys.platform != "win32", "a POSIX shell's commands")
                self._call(program, *arguments)

    def _serve(self, *arguments, **options):
        self._url = self._stack.enter_context(server.Server(*arguments, **options | {"port": 0}).running()).url
        return SimpleNamespace(run=lambda: None)

    def _call(self, program, *arguments):
        require(shutil.which(program), program)
        subprocess.run([program, *arguments], check=True)


@each_of([page for page in PAGES if blocks(page, "python", "sh run")])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for way_to_ray in ((Cluster, "crew"), (Jobs, "__init__")):
        monkeypatch.setattr(*way_to_ray, lambda *_: pytest.fail("an example that runs must not use Ray"))
    names = {"__name__": "__main__"}
    with ExitStack() as stack, ok.namespace():
        shell = Shell(stack)
        for block in blocks(page, "python", "sh run"):
            if block.info == "python":  # Padded, so that a traceback gives the line.
                exec(compile("\n" * (block.map[0] + 1) + block.content, str(page), "exec"), names)
            else:
                for line in block.content.splitlines():
                    shell.run(line)


def options_by_command(command, path=()):
    found = {path: {"-h", "--help", *(name for each in command.params for name in each.opts + each.secondary_opts)}}
    for name, below in getattr(command, "commands", {}).items():
        found |= options_by_command(below, (*path, name))
    return found


def options_of_scripts(*paths):
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    declared = re.findall(r"^ +(\w+): Annotated\[", text, re.MULTILINE)
    return {*re.findall(r'"(--[\w-]+)"', text), *(f"--{name.replace('_', '-')}" for name in declared)}


COMMANDS = options_by_command(typer.main.get_command(app))
SCRIPTS = [*ROOT.glob("examples/*.py"), *ROOT.glob("benchmarks/**/*.py"), ROOT / "tests/conftest.py"]


def unknown_options(line, anywhere):
    """Of a command line, or of a phrase that starts with an option."""
    unknown = set(OPTION.findall(line)) - anywhere if line.startswith("--") else set()
    for part in re.split(r"&&|\||(?=\boarlock [a-z-])", line.partition(" #")[0]):
        words = part.split()
        if words[:1] == ["oarlock"] and words[1:]:
            path = max((path for path in COMMANDS if tuple(words[1 : len(path) + 1]) == path), key=len)
            unknown |= set(OPTION.findall(part)) - COMMANDS[path]
            unknown |= {words[1]} if not path and words[1].islower() and words[1].isalpha() else set()
        elif script := re.search(r"\b(benchmarks|examples)/[\w/]+\.py", part):
            known = options_of_scripts(ROOT / script[0], ROOT / "benchmarks/common.py")
            known |= COMMANDS["demo", "mnist"] if script[0] == "examples/mnist.py" else set()
            unknown |= set(OPTION.findall(part[script.end() :])) - known
    return unknown


@each_of(PAGES)
def test_options_exist(page):
    lines = [line for block in blocks(page, "sh", "sh run", "") for line in block.content.splitlines()]
    lines += [code.content for code in inline(page, "code_inline")]
    anywhere = options_of_scripts(*SCRIPTS).union(*COMMANDS.values())
    assert {line: found for line in lines if (found := unknown_options(line, anywhere))} == {}


def test_a_wrong_option_or_command_is_noticed():
    assert unknown_options("oarlock predict m d --out s --epochs 2", set()) == {"--epochs"}
    assert unknown_options("oarlock job submit --follow oarlock trian", set()) == {"trian"}
    assert unknown_options("python examples/gan.py square --shape 3", set()) == {"--shape"}
    assert unknown_options("--gone N", {"--here"}) == {"--gone"}


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = [found[place + 1].content for place, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = (link.attrs["href"].partition("#") for link in inline(page, "link_open"))
    return [
        ((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in targets if ":" not in file
    ]


@each_of(PAGES)
def test_links_resolve(page):
    broken = [(file, to) for file, to in links(page) if not file.exists() or (to and to not in anchors(file))]
    assert broken == []


def test_the_front_page_lists_every_page():
    front = ROOT / "docs/README.md"
    assert set(MANUAL) - {file for file, _ in links(front)} <= {front}


def has_docstring(thing):
    if inspect.isclass(thing):  # A class does not inherit one, and a dataclass makes one of its signature.
        return thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}(")
    return inspect.getdoc(thing)


@pytest.mark.parametrize("name", MODULES)
def test_public_names_have_docstrings(name):
    public = public_names(importlib.import_module(name))
    for key, kind in list(public.items()):
        members = vars(kind) if inspect.isclass(kind) else ()
        fields = getattr(kind, "__dataclass_fields__", ())
        # A layer's docstring says what its `forward` does.
        listed = (each for each in members if not each.startswith("_") and each != "forward" and each not in fields)
        public |= {f"{key}.{each}": getattr(kind, each) for each in listed}
    described = (inspect.isclass, inspect.isroutine, inspect.ismodule, lambda it: isinstance(it, property))
    assert [key for key, it in public.items() if any(test(it) for test in described) and not has_docstring(it)] == []
