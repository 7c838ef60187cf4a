"""How to install optional dependencies. Oarlock is on no package index, so the command says where this copy is from."""

import json
from pathlib import Path

_CLONE = Path(__file__).parents[2]


def install_command(extra: str) -> str:
    """In double quotes, which every shell takes."""
    from importlib.metadata import distribution  # Slow to import.

    if (_CLONE / "pyproject.toml").is_file() and (_CLONE / "src" / "oarlock").is_dir():
        return f'pip install -e "{_CLONE}[{extra}]"'
    match json.loads(distribution("oarlock").read_text("direct_url.json") or "{}"):
        case {"url": url, "vcs_info": {"vcs": system, "commit_id": commit}}:
            url = url.replace("file:///", "file://localhost/")  # The pip that comes with Python 3.11 wants a host.
            return f'pip install "oarlock[{extra}] @ {system}+{url}@{commit}"'
        case {"url": url}:
            return f'pip install "oarlock[{extra}] @ {url}"'
    return f'pip install "oarlock[{extra}]"'  # It came by name, from an index of the user's own.
