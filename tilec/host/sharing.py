"""The machine's helpers through which threads share one call. Their arguments are a Board."""

from tilec.host.opcodes import Board
from tilec.ir.statements import Code
from tilec.kernels.host.vectors import ARGUMENTS, CORE, CORES, atomic, atomic_read, call_at, leave, plain_helper, word


@plain_helper
def share(code: Code) -> None:
    """Its `core` is the call's arguments, and its `cores` the kernel."""
    for name, value in {Board.RECORD: CORE, Board.KERNEL: CORES, Board.FINISHED: 0, Board.FAILED: 0}.items():
        code.set(word(ARGUMENTS, name), value)
    shares = word(ARGUMENTS, Board.SHARES)
    atomic(code, "xchg", word(ARGUMENTS, Board.UNCLAIMED), shares)
    _take_shares(code)
    with code.repeat_while(atomic_read(word(ARGUMENTS, Board.FINISHED)) < shares):
        pass
    leave(code, word(ARGUMENTS, Board.FAILED))


@plain_helper
def serve(code: Code) -> None:
    with code.repeat_while(atomic_read(word(ARGUMENTS, Board.OPEN)) > 0):
        _take_shares(code)


def _take_shares(code: Code) -> None:
    """Shares are claimed, not dealt, so a call never waits for a thread that has yet to wake."""
    kernel, record, shares = (word(ARGUMENTS, name) for name in (Board.KERNEL, Board.RECORD, Board.SHARES))
    with code.repeat_while(atomic_read(word(ARGUMENTS, Board.UNCLAIMED)) > 0):
        claimed = atomic(code, "add", word(ARGUMENTS, Board.UNCLAIMED), -1) - 1
        with code.when(claimed >= 0):
            with code.when(call_at(kernel, record, claimed, shares) > 0):
                code.set(word(ARGUMENTS, Board.FAILED), 1)
            atomic(code, "add", word(ARGUMENTS, Board.FINISHED), 1)
