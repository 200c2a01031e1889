"""Serves a run's pages on loopback."""

import socketserver
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import polars as pl

from tausweep.analysis.causes import CAUSES
from tausweep.analysis.outcomes import varying
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.job.cells import FACTORS
from tausweep.report.templating import render
from tausweep.report.viewer.index import CHOICES, ORDERS, Index
from tausweep.report.viewer.transcript import describe, mark_parting
from tausweep.report.wording import MODEL_LABELLED, standin_note
from tausweep.store.run import Run, reader_of
from tausweep.store.schema import CELL_TASK

PAGE = 50
# Any other name would be a page elsewhere that has pointed its own domain at this machine.
_OWN_NAMES = ("127.0.0.1", "localhost")


class Viewer(ThreadingHTTPServer):
    def __init__(self, run: Run, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"--port {port}: {error.strerror}. Choose another.") from None
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.run = run
        self.index = Index(run)

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)  # HTTPServer's would look its own name up
        self.server_port = self.server_address[1]

    def page(self, path: str, query: dict[str, str]) -> bytes | None:
        shared = {
            "name": reader_of(self.run).manifest.name,
            "cautions": standin_note(self.run.standins),
            "factors": varying(self.index.rows(), FACTORS),
            "causes": CAUSES,
            "link": _link,
        }
        if path == "/":
            return render("episodes.html", **shared, **self._listing(query))
        if path in ("/episode", "/pair") and (shown := self._episodes(query, path == "/pair")):
            return render("episode.html", **shared, **shown, model_labelled=MODEL_LABELLED)
        return None

    def _listing(self, query: dict[str, str]) -> Json:
        rows, found = self.index.rows(), self.index.find(query)
        pages = max(-(-found.height // PAGE), 1)
        page = min(
            max(int(text) if (text := query.get("page", "")[:9]).isdecimal() else 1, 1), pages
        )
        columns = {
            name: rows[name].explode() if name == "cause" else rows[name] for name in CHOICES
        }
        choices = {
            name: column.drop_nulls().unique().sort().to_list() for name, column in columns.items()
        }
        return {
            "rows": found.slice((page - 1) * PAGE, PAGE).to_dicts(),
            "outcomes": dict(found["outcome"].value_counts().sort("outcome").rows()),
            "choices": {n: values for n, values in choices.items() if len(values) > (n in FACTORS)},
            "orders": list(ORDERS),
            "query": query,
            "page": page,
            "pages": pages,
            "to_page": lambda number: "/?" + urlencode(query | {"page": number}),
        }

    def _episodes(self, query: dict[str, str], paired: bool) -> Json | None:
        rows = self.index.rows()
        asked = (pl.col("part") == query.get("part", "")) & (
            pl.col("row").cast(pl.String) == query.get("row", "")
        )
        listed = next(iter(rows.filter(asked).to_dicts()), None)
        if listed is None:
            return None
        other = self.index.counterpart(listed)
        both = (
            sorted([listed, other], key=lambda r: r["outcome"] != "passed")
            if paired and other
            else [listed]
        )
        episodes = [describe(self.run, self.index.read(each)) for each in both]
        if len(episodes) == 2:
            mark_parting(*episodes)
        siblings = (
            rows.filter(**{name: listed[name] for name in CELL_TASK}).sort("trial").head(PAGE)
        )
        return {
            "episodes": episodes,
            "asked": listed,
            "other": other,
            "siblings": siblings.to_dicts(),
        }


def _link(row: Json, page: str = "episode") -> str:
    return f"/{page}?{urlencode({'part': row['part'], 'row': row['row']})}"


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        if self.headers.get("Host", "").partition(":")[0] not in _OWN_NAMES:
            return self.send_error(HTTPStatus.FORBIDDEN, explain=f"Open {self.server.url}")
        address = urlsplit(self.path)
        try:
            body = self.server.page(address.path, dict(parse_qsl(address.query)))
        except (InputError, OSError, pl.exceptions.PolarsError) as error:
            return self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, explain=str(error))
        if body is None:
            return self.send_error(HTTPStatus.NOT_FOUND, explain="This run has no such episode")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass
