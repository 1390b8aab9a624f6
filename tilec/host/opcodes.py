"""The instructions of the schedule machine. Each is four words: opcode, then three operands, usually registers."""

from enum import IntEnum


class Op(IntEnum):
    ADD = 0  # result, a, b
    SUB = 1
    MUL = 2
    DIV = 3
    REM = 4
    MIN = 5
    MAX = 6
    SHR = 7
    AND = 8
    LT = 9
    LE = 10
    EQ = 11
    SKIP_UNLESS = 12  # instruction to go to, condition
    LOOP = 13  # instruction to go back to, counter, limit
    LOAD_FLAG = 14  # result, address
    MOVE = 15  # first register of a Field record
    WAIT = 16  # channel
    CALL = 17  # first register of: kernel address, arguments; the call's number


class Field(IntEnum):
    """The registers of one MOVE, followed by a count and a stride for each plane loop."""

    NEAR = 0
    FAR = 1
    ROW_BYTES = 2
    ROWS = 3
    STRIDE = 4
    INBOUND = 5
    CHANNEL = 6
    MAX_BYTES = 7
    MAX_ROW_BYTES = 8
    NEAR_MEMORY = 9
    FAR_MEMORY = 10
    PLANE_LOOPS = 11
    PLANES = 12


class Register(IntEnum):
    """The first registers. BASES and ENDS have one for each Memory."""

    BASES = 0
    ENDS = 4
    DMA_BYTES = 8
    DMA_COMMANDS = 9
    L3_BYTES = 10
    DMA_LIMIT = 11
    FAILED_CALL = 12
    FREE = 13


class Status(IntEnum):
    DONE = 0
    INDEX_OUT_OF_RANGE = 1
    OUTSIDE_ARENA = 2
    COMMAND_TOO_LONG = 3
    NEVER_AWAITED = 4
