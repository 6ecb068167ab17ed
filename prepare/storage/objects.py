"""The requests that read: an object's version, a listing, and an object's bytes."""

import uuid
from collections.abc import Iterator
from typing import IO, Any

from prepare.errors import StorageError
from prepare.storage.address import WEB, Address, Version, stamp_of
from prepare.storage.clients import store_and_key
from prepare.storage.faults import Denied, Missing, NoRanges, retried

_CHUNK_BYTES = 2**20


class Changed(StorageError):
    """An object is no longer the version that was listed."""

    @classmethod
    def at(cls, address: Address) -> "Changed":
        return cls(f"{address} changed while it was read. Run the command again.")


def _tag(about: dict[str, Any]) -> str | None:
    """A web server may give only a time, or nothing. obstore makes a missing time zero."""
    seconds = about["last_modified"].timestamp()
    return about["e_tag"] or (str(seconds) if seconds else None)


def _version(about: dict[str, Any]) -> Version:
    """What has no tag counts as changed each time."""
    return Version(about["size"], stamp_of(_tag(about) or uuid.uuid4().hex))


def describe(address: Address) -> dict[str, Any] | None:
    """obstore's description of an object, if there is one."""

    def ask(**options: Any) -> dict[str, Any]:
        store, key = store_and_key(address)
        return dict(store.get(key, options=options).meta)

    try:
        if address.scheme not in WEB:
            return retried(address, lambda: ask(head=True))
        if not address.link:  # Only what the user gave is asked for, and nothing beside it.
            return None
        try:  # A link that was signed for GET refuses HEAD.
            return retried(address, lambda: ask(range=(0, 1)))
        except NoRanges:
            return retried(address, ask)
    except Missing:
        return None


def version_of(address: Address) -> Version | None:
    about = describe(address)
    return _version(about) if about else None


def listing(folder: Address, is_deep: bool) -> tuple[dict[str, Version], list[str]]:
    """The objects by key. If it is not deep, also the keys of the folders."""

    def ask() -> tuple[dict[str, Version], list[str]]:
        store, key = store_and_key(folder)
        if is_deep:
            pages = store.list(key or None, chunk_size=1000)
            return {about["path"]: _version(about) for page in pages for about in page}, []
        found = store.list_with_delimiter(key or None)
        return {a["path"]: _version(a) for a in found["objects"]}, found["common_prefixes"]

    try:
        return ({}, []) if folder.scheme in WEB else retried(folder, ask)
    except Denied as error:
        raise Denied(f"{error} Listing needs a right of its own.") from None


def _chunks(address: Address, version: Version, span: range | None) -> Iterator[Any]:
    store, key = store_and_key(address)
    answer = store.get(key, options={"range": (span.start, span.stop)} if span else None)
    if answer.meta["size"] != version.size or (
        _tag(answer.meta) and _version(answer.meta) != version
    ):
        raise Changed.at(address)
    if len(span or range(version.size)) <= _CHUNK_BYTES:
        yield answer.bytes()
    else:
        yield from answer.stream(_CHUNK_BYTES)


def copy(address: Address, version: Version, file: IO[bytes], span: range | None = None) -> None:
    """Write this version, or a stretch of it, from the file's present position on."""
    start = file.tell()

    def ask() -> None:
        file.seek(start)
        for chunk in _chunks(address, version, span):
            file.write(chunk)

    try:
        retried(address, ask)
    except Missing:
        raise Changed.at(address) from None
