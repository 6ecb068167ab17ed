"""What is known of a bucket's objects and folders. Nothing is asked for twice in one run."""

import threading
from collections import defaultdict
from collections.abc import Iterator

from prepare.storage import objects
from prepare.storage.address import WEB, Address, Version
from prepare.storage.faults import Denied


def _ancestors(key: str) -> Iterator[str]:
    while key:
        key = key.rpartition("/")[0]
        yield key


class Listings:
    """Of one bucket."""

    def __init__(self) -> None:
        self._versions = dict[str, Version]()
        self._folders = defaultdict[str, dict[str, bool]](dict)  # Each name, and if it is a folder.
        self._deep, self._shallow = set[str](), set[str]()  # The folders that were listed.
        self._asked = set[str]()  # The keys that were looked up by themselves.
        self._lock = threading.RLock()

    def _add(self, key: str, is_folder: bool) -> None:
        folder, _, name = key.rpartition("/")
        if folder and folder not in self._folders:
            self._add(folder, is_folder=True)
        self._folders[folder][name] = is_folder or key in self._folders
        if is_folder:
            self._folders.setdefault(key, {})

    def _is_listed(self, folder: str, is_deep: bool = False) -> bool:
        is_own = folder in self._deep or (folder in self._shallow and not is_deep)
        return is_own or not self._deep.isdisjoint(_ancestors(folder))

    def _list(self, folder: Address, is_deep: bool) -> None:
        versions, folders = objects.listing(folder, is_deep)
        for key in folders:
            self._add(key, is_folder=True)
        for key, version in versions.items():
            # A console makes a folder as an empty object, which is listed without its slash.
            self._add(key, is_folder=key == folder.key)
            self._versions.setdefault(key, version)
        if folder.scheme not in WEB:
            (self._deep if is_deep else self._shallow).add(folder.key)

    def _look_up(self, address: Address) -> None:
        """A key that is no object may be a folder. One listing then gives all that is in it."""
        self._asked.add(address.key)
        denial = None
        try:
            version = objects.version_of(address) if address.key else None
        except Denied as error:  # The right to list may be all that is missing.
            version, denial = None, error
        if version and (version.size or address.scheme in WEB):
            self._versions[address.key] = version
            self._add(address.key, is_folder=False)
            return
        try:
            self._list(address, is_deep=True)
        except Denied:
            if not version:
                raise
        if address.key not in self._folders:
            if denial:
                raise denial
            if version:
                self._versions[address.key] = version
                self._add(address.key, is_folder=False)

    def is_folder(self, address: Address) -> bool:
        if not address.key:
            return address.scheme not in WEB
        with self._lock:
            is_known = address.key in self._folders or address.key in self._asked
            if not (is_known or self._is_listed(address.parent.key)):
                self._look_up(address)
            return address.key in self._folders

    def version(self, address: Address, has_siblings: bool = False) -> Version | None:
        """None for a folder too. `has_siblings` says that others beside it will be asked for."""
        if address.key not in self._versions and has_siblings and address.scheme not in WEB:
            self.entries(address.parent)
        return None if self.is_folder(address) else self._versions.get(address.key)

    def list_again(self, folder: Address) -> None:
        """Its own objects may have changed."""
        with self._lock:
            for name in [n for n, is_folder in self.entries(folder).items() if not is_folder]:
                del self._folders[folder.key][name]
                self._versions.pop(f"{folder.key}/{name}".lstrip("/"), None)
            self._list(folder, is_deep=False)

    def entries(self, folder: Address, is_deep: bool = False) -> dict[str, bool]:
        """By name, whether each is a folder. `is_deep` says that those will be listed too."""
        with self._lock:
            if not self._is_listed(folder.key, is_deep):
                self._list(folder, is_deep)
            return self._folders.get(folder.key, {})
