"""A place in object storage, with the part of pathlib's interface that a run directory needs."""

import fnmatch
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import pyarrow as pa
from pyarrow import fs

from tausweep.errors import InputError
from tausweep.models.keys import find_variables

_WHOLE_OR_ABSENT = ("s3", "gcs", "abfs")  # there a file appears only once it is complete


@dataclass(frozen=True, order=True)
class RemotePath:
    scheme: str
    key: str
    query: str = ""
    store: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, uri: str) -> "RemotePath":
        parts = urlsplit(uri)
        if parts.password:
            raise InputError(
                f"{parts.scheme}://…: a run's address must hold no key. Put AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY in the environment, or in .env."
            )
        try:
            store, key = fs.FileSystem.from_uri(_configured(uri) if parts.scheme == "s3" else uri)
            path = cls(parts.scheme, key.rstrip("/"), parts.query, store)
            path.exists()
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(
                f"{uri}: cannot be opened: {error}. Check the address and the keys."
            ) from None
        return path

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}{'?' * bool(self.query)}{self.query}"

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> "RemotePath":
        return replace(self, key=posixpath.dirname(self.key))

    def resolve(self) -> "RemotePath":
        return self

    def exists(self) -> bool:
        return bool(self.store.get_file_info(self.key).type != fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self.store.get_file_info(self.key).is_file)

    def glob(self, pattern: str) -> Iterator["RemotePath"]:
        """Of the names in this folder."""
        listed = self.store.get_file_info(fs.FileSelector(self.key, allow_not_found=True))
        return (self / i.base_name for i in listed if fnmatch.fnmatchcase(i.base_name, pattern))

    def read_bytes(self) -> bytes:
        """Arrow asks for the size first, so a file that is replaced meanwhile is read again."""
        while True:
            before = self._size()
            try:
                with self.store.open_input_stream(self.key, compression=None) as file:
                    data = bytes(file.read())
            except OSError:
                if self._size() == before:
                    raise
            else:
                if self._size() in (len(data), None):
                    return data

    def _size(self) -> int | None:
        size: int | None = self.store.get_file_info(self.key).size
        return size

    def write_bytes(self, data: bytes) -> None:
        """A reader sees all of it or none."""
        direct = self.store.type_name in _WHOLE_OR_ABSENT
        draft = self if direct else self.parent / f".{self.name}.tmp"
        if not direct:
            self.store.create_dir(self.parent.key)
        with self.store.open_output_stream(draft.key, compression=None) as file:
            file.write(data)
        if not direct:
            draft.replace(self)

    def replace(self, target: "RemotePath") -> None:
        self.store.move(self.key, target.key)

    def unlink(self) -> None:
        self.store.delete_file(self.key)


StoragePath = Path | RemotePath


def _configured(uri: str) -> str:
    """Name the endpoint and region of the environment, or Arrow asks Amazon where the bucket is."""
    variables = find_variables([Path.cwd()], [])
    os.environ.update({name: value for name, value in variables.items() if name.startswith("AWS_")})
    parts, options = urlsplit(uri), {}
    if endpoint := variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL"):
        options["endpoint_override"] = endpoint
    if region := variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION"):
        options["region"] = region
    options |= dict(parse_qsl(parts.query))
    if "endpoint_override" in options:
        options.setdefault("region", "us-east-1")
    return parts._replace(query=urlencode(options)).geturl()
