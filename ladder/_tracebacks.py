"""In a notebook, an error or interrupt that passes through this package shows the reader's lines.

IPython would print hundreds of lines of the compiler's or the emulator's stack. `%tb` still does.
"""

from __future__ import annotations

from types import TracebackType
from typing import Any

from common.messages import without_traceback
from common.places import passed_through, running_shell


def _show(
    shell: Any,
    kind: type[BaseException],
    error: BaseException,
    stack: TracebackType,
    tb_offset: int | None = None,
) -> None:
    if any(place.is_ours for place in passed_through(error)):
        vars(error)["_render_traceback_"] = lambda: without_traceback(error)
    shell.showtraceback((kind, error, stack), tb_offset=tb_offset, running_compiled_code=True)
    vars(error).pop("_render_traceback_", None)


# A shell has room for one such handler, so another's is left alone.
if (_shell := running_shell()) and not _shell.custom_exceptions:
    _shell.set_custom_exc((Exception, KeyboardInterrupt), _show)
