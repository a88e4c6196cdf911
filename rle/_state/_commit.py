"""Changes a state dict all or none, even if the caller is interrupted.

Note [All or none]
A change is first planned, which checks everything and changes nothing. Then come the steps that can
be taken back, and then the one operator that writes every tensor or none. Whatever is raised on the
way, the operator's flag tells whether to go back or to finish.
"""

from collections.abc import Callable, Sequence
from typing import NoReturn

import torch
from torch import Tensor

Step = Callable[[], object]

_ATTEMPTS = 3


def _run_all_and_raise(steps: Sequence[Step], cause: BaseException) -> NoReturn:
    """Takes every step, whatever the others raise, and again if it is interrupted.

    It then raises the last error, which may be the `cause` of these steps. An interrupt goes before
    any error, since a caller may catch errors and go on.
    """
    for step in steps:
        for _ in range(_ATTEMPTS):
            try:
                step()
                break
            except Exception as error:
                cause = error if isinstance(cause, Exception) else cause
                break
            except BaseException as interrupt:
                cause = interrupt
    try:
        raise cause
    finally:
        del cause  # A cycle through the traceback would keep the patch's memory.


def commit(
    write: Callable[[Tensor], object],
    after: Sequence[Step],
    before: Sequence[tuple[Step, Step]] = (),
) -> None:
    """Takes the steps `before`, calls `write`, and takes the steps `after`.

    Args:
        write: Calls an operator that sets the flag it is given once it has written everything.
        after: They may be taken twice.
        before: Each comes with the step that undoes it.
    """
    applied = torch.zeros((), dtype=torch.bool, device="cpu")
    undo: list[Step] = []
    try:
        for step, reverse in before:
            undo.append(reverse)
            step()
        write(applied)
        for step in after:
            step()
    except BaseException as error:
        _run_all_and_raise(after if applied else undo[::-1], error)
