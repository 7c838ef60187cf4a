"""The OpenAPI document as a page with a form. It loads nothing, so it works offline and tells no one of its use."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from html import escape

from oarlock.serve.axes import Schema
from oarlock.serve.openapi import entry_schemas, example
from oarlock.serve.scorer import Scorer

_STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
td { border-top: 1px solid #8884; padding: .25rem 1rem .25rem 0; overflow-wrap: anywhere }
td:first-child, textarea, pre { font: 14px/1.5 ui-monospace, monospace; white-space: pre-wrap }
td:first-child { width: 30% }
textarea { width: 100%; box-sizing: border-box }
button { font: inherit; margin-right: .5rem }
"""
_SCRIPT = """
for (const button of document.querySelectorAll("button")) button.onclick = async () => {
  const shown = document.getElementById("answer"), body = document.getElementById("body").value;
  try {
    const url = new URL(button.value, location.origin + location.pathname);
    const answer = await fetch(url, {method: "POST", body, headers: {"Content-Type": "application/json"}});
    shown.textContent = answer.status + " " + await answer.text();
  } catch (error) {
    shown.textContent = error;
  }
};
"""


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; connect-src 'self'; script-src {_allowed(_SCRIPT)}; style-src {_allowed(_STYLE)}; "
    "base-uri 'none'; frame-ancestors 'none'"
)


def page(scorer: Scorer, document: Schema) -> str:
    paths = document["paths"]
    calls = [(f"{verb.upper()} {path}", each["summary"]) for path in paths for verb, each in paths[path].items()]
    posts = [path[1:] for path in paths if "post" in paths[path]]
    body = paths[f"/{posts[-1]}"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
    statuses = paths["/predict"]["post"]["responses"]
    sections = {
        "Calls": _table(calls),
        "The body": _described(body | {"rows": {"description": f"At most {body['rows']['maxItems']:,} rows."}}),
        "A row": _described(scorer.intake.fields),
        "Only in shared": _described(scorer.intake.whole_fields),
        "A row's scores": _described(entry_schemas(scorer)),
        "Outputs of the whole request": _described(entry_schemas(scorer, by_row=False)),
        "Statuses": _table((status, each["description"]) for status, each in statuses.items()),
    }
    title = escape(document["info"]["title"])
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>{_STYLE}</style>
<h1>{title}</h1>
<p>Model version {escape(scorer.version)}. The same for tools: <a href="openapi.json">openapi.json</a>.</p>
<h2><label for="body">Try it</label></h2>
<textarea id="body" rows="8" spellcheck="false">{escape(json.dumps(example(scorer), ensure_ascii=False))}</textarea>
<p>{"".join(f'<button value="{path}">POST /{path}</button>' for path in posts)}</p>
<pre id="answer" aria-live="polite"></pre>
{"".join(f"<h2>{heading}</h2>{table}" for heading, table in sections.items() if table)}
<script>{_SCRIPT}</script>
</html>
"""


def _described(schemas: Mapping[str, Schema]) -> str:
    return _table((name, schema["description"]) for name, schema in schemas.items())


def _table(pairs: Iterable[tuple[str, str]]) -> str:
    rows = "".join(f"<tr><td>{escape(name)}</td><td>{escape(about)}</td></tr>\n" for name, about in pairs)
    return rows and f"<table>\n{rows}</table>\n"
