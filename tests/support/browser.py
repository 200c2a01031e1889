"""Headless Chromium, kept to loopback."""

import contextlib
import shutil
import threading

import pytest

from tausweep.report.viewer.server import Viewer

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def browsing():
    """A page whose `problems` lists dialogs, script errors, and what its policy had to block."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on the path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.problems, page.requests = [], []
        page.on("dialog", lambda dialog: (page.problems.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: page.problems.append(error))
        page.on("console", lambda line: line.type == "error" and page.problems.append(line.text))
        page.on("request", lambda request: page.requests.append(request.url))
        yield page
        browser.close()


@contextlib.contextmanager
def viewing(run):
    with Viewer(run) as viewer:
        threading.Thread(target=viewer.serve_forever, args=(0.02,), daemon=True).start()
        yield viewer.url
        viewer.shutdown()
