"""Writing a file so that it is either whole or as it was."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from zlib import crc32


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A seekable stream that becomes `path` if the block ends without an error."""
    if Path(path).exists() and not Path(path).is_file():
        # A device or a pipe must not be renamed over.
        with Path(path).open("wb") as device, tempfile.TemporaryFile() as buffer:
            yield buffer
            buffer.seek(0)
            shutil.copyfileobj(buffer, device)
        return
    target = Path(os.path.realpath(path))
    with ExitStack() as locks:
        try:
            draft, stream = _new_draft(target, locks)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        try:
            with stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


def _new_draft(target: Path, locks: ExitStack) -> tuple[Path, IO[bytes]]:
    """The first name that no living writer holds. A killed one's draft is removed."""
    stem, number = f".{target.name[:50]}.{crc32(os.fsencode(target.name)):08x}", 0
    while True:
        draft, number = target.with_name(f"{stem}.{number}.tmp"), number + 1
        with suppress(OSError), ExitStack() as briefly:
            if draft.is_file() and _lock(os.open(draft, os.O_RDWR), draft, briefly):
                draft.unlink()
        try:
            stream = draft.open("x+b")
        except FileExistsError:
            continue
        try:
            if not _lock(os.dup(stream.fileno()), draft, locks):
                stream.close()  # another writer has taken it for a killed one's
                continue
        except OSError:  # a file system without locks, where no draft is removed
            pass
        return draft, stream


def _lock(descriptor: int, draft: Path, locks: ExitStack) -> bool:
    """Lock the open file until `locks` ends; False if another has it or its name."""
    if sys.platform == "win32":  # where an open file cannot be removed anyway
        os.close(descriptor)
        return True
    import fcntl

    locks.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(descriptor), draft.lstat())
    except (BlockingIOError, FileNotFoundError):
        return False
