"""The page in headless Chromium, as wide as a telephone and as a desktop."""

import json
import os
import re
import shutil
import subprocess
from html import escape, unescape

import pytest

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
# The page itself may run no script, so a frame around it does the looking.
PROBE = """<!doctype html><meta charset="utf-8">{frames}<output></output><script>
onload = () => {{
  document.querySelector("output").textContent = JSON.stringify(
    [...document.querySelectorAll("iframe")].map(({{contentDocument: page}}) => ({{
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      heading: page.querySelector("h1").innerText,
      text: page.body.innerText,
      images: [...page.images].map(image => image.naturalWidth),
      outside: page.querySelectorAll("script, link, [href], [src]:not([src^='data:'])").length,
    }})));
}};
</script>"""


def test_the_page_renders_whole_and_fits_the_window(full, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if browser is None:
        pytest.skip("needs chromium on the PATH")
    frames = "".join(
        f'<iframe width="{width}" height="800" srcdoc="{escape(full.html)}"></iframe>'
        for width in (375, 1280)
    )
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE.format(frames=frames), "utf-8")
    command = [browser, *FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    narrow, wide = json.loads(unescape(re.search("<output>(.*)</output>", dom)[1]))
    for seen in (narrow, wide):
        assert seen["heading"] == "5 sites form 2 clusters"
        assert "<script>alert(1)</script>" in seen["text"]
        assert len(seen["images"]) == len(full.figures) and min(seen["images"]) > 500
        assert (seen["overflow"], seen["outside"]) == (0, 0)
