"""The picture as one HTML file, which loads nothing else."""

import base64
import hashlib
from html import escape
from importlib.resources import files

from jobscribe.timeline.model import Timeline
from jobscribe.timeline.words import about_the_run, state_text

_START = """
const timeline = JSON.parse(document.getElementById("timeline").textContent);
jobscribeTimeline(document.querySelector("main"), timeline);
"""


def page_of(timeline: Timeline) -> str:
    style, script = _static("page.css") + _static("timeline.css"), _static("timeline.js") + _START
    policy = f"default-src 'none'; img-src data:; style-src '{_hash(style)}'; script-src '{_hash(script)}'"
    # Without a "<", nothing in the data can end its element.
    data = timeline.model_dump_json().replace("<", "\\u003c")
    job, state = escape(timeline.job), escape(state_text(timeline))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>{job}: timeline</title>
<style>{style}</style>
</head>
<body>
<header>
<h1>{job} <span class="{escape(timeline.state.lower())}">{state}</span></h1>
<p>{escape(about_the_run(timeline))}</p>
</header>
<main><noscript>This picture is drawn by JavaScript, which is turned off.</noscript></main>
<script type="application/json" id="timeline">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def _static(name: str) -> str:
    return files("jobscribe.timeline").joinpath("static", name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
