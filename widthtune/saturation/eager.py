"""Have torch call every module, so that hooks see it."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

# These settings belong to the process, and trackers may overlap without nesting. So the first
# to come sets them, and the last to go puts them back.
_lock, _restore = threading.Lock(), ExitStack()
_users = 0


def _remove_filter(entry: object) -> None:
    with suppress(ValueError):  # the caller has reset the filters meanwhile
        warnings.filters.remove(entry)  # type: ignore[attr-defined]


def _set() -> None:
    # Compiled code calls no hooks, and nothing on a model tells whether some compiled function
    # calls it. This keeps what has been compiled, for afterwards.
    _restore.enter_context(torch.compiler.set_stance("force_eager"))
    warnings.filterwarnings("ignore", ".* when there are global hooks")
    _restore.callback(_remove_filter, warnings.filters[0])
    # TransformerEncoderLayer's fused path calls no submodules.
    mha = torch.backends.mha
    _restore.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
    mha.set_fastpath_enabled(False)


@contextmanager
def every_module_called() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            _set()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()
