"""A file, on disk or in a zip archive, and the errors of reading it."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from attrs import frozen

from ehrflow_core import DataError

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


@frozen
class Stored:
    path: Path
    member: str | None = None

    @property
    def label(self) -> str:
        return str(self.path) if self.member is None else f"{self.path}/{self.member}"

    @property
    def name(self) -> str:
        return PurePosixPath(self.member or self.path.name).name

    def source(self) -> Path | bytes:
        """What a reader that needs random access takes."""
        if self.member is None:
            return self.path
        with self.open() as stream:
            return bytes(stream.read())

    @contextmanager
    def open(self) -> Iterator[Any]:
        """A stream of its bytes, decompressed."""
        import pyarrow as pa

        try:
            with ExitStack() as stack:
                if self.member is None:
                    file: Any = stack.enter_context(self.path.open("rb"))
                else:
                    file = stack.enter_context(stack.enter_context(zipfile.ZipFile(self.path)).open(self.member))
                start = file.peek(4)
                for magic, compression in _COMPRESSIONS.items():
                    if start.startswith(magic):
                        file = stack.enter_context(pa.CompressedInputStream(file, compression))
                yield file
        except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
            raise DataError(f"{self.label} cannot be opened: {error.strerror}. Check the file's permissions.") from None
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise damaged(self.label, error) from None
        except UnicodeError:
            raise DataError(f"{self.label} is not in one text encoding throughout. Save it again as UTF-8.") from None
        except RuntimeError as error:  # How zipfile refuses a password or an unknown method.
            raise DataError(f"{self.label} cannot be read: {error}. Unpack the archive first.") from None


def damaged(label: str, error: BaseException) -> DataError:
    reason = str(error).partition("\n")[0][:200]
    return DataError(f"{label} is cut off or damaged ({reason}). Download or export it again.")
