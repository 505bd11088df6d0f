"""Records that follow an object to this machine's worker processes, and never into a file."""

import uuid
from multiprocessing.reduction import ForkingPickler
from typing import Any
from weakref import WeakValueDictionary

from attrs import frozen
from joblib.externals.loky.backend import reduction

from ehrflow_core import Records

_in_memory: WeakValueDictionary[str, Records] = WeakValueDictionary()


@frozen(eq=False)
class Unsaved:
    """Pickled, it is only a random name, which finds the records again in a process that still has them."""

    value: Records | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (_name_of(self.value), None)


def _name_of(records: Records | None) -> str | None:
    if records is None:
        return None
    name = next((name for name, known in list(_in_memory.items()) if known is records), None) or uuid.uuid4().hex
    _in_memory[name] = records
    return name


def _find(name: str | None, sent: Records | None) -> Unsaved:
    if name is None:
        return Unsaved(None)
    return Unsaved(_in_memory.get(name) if sent is None else _in_memory.setdefault(name, sent))


def _send(unsaved: Unsaved) -> tuple[Any, ...]:
    return _find, (_name_of(unsaved.value), unsaved.value)


reduction.register(Unsaved, _send)
ForkingPickler.register(Unsaved, _send)
