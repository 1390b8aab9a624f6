"""The instructions of the schedule machine. Each is four words: opcode, then three operands, usually registers."""

from enum import IntEnum, auto

from tilec.ir.memories import Memory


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
    CALL = 17  # first register of: kernel address, arguments; the call's number; its work
    STAGE_DONE = 18  # the stage's number
    LOAD_ROW = 19  # a table's address, the row, its length. Above the rows stand the registers to set, and to add.
    LOAD_POSITION = 20  # result, address, first register of: its limit, a call's number
    END = 21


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
    MAX_STRIDE_BYTES = 9
    NEAR_MEMORY = 10
    FAR_MEMORY = 11
    PLANE_LOOPS = 12
    PLANES = 13


class Register(IntEnum):
    """The first registers. BASES and ENDS have one for each Memory. An address is 0 where its feature is off."""

    BASES = 0
    ENDS = len(Memory)
    DMA_BYTES = 2 * len(Memory)
    DMA_COMMANDS = auto()
    L3_BYTES = auto()
    DMA_LIMIT = auto()
    SUBJECT = auto()  # The call that failed, or the stage that is done.
    CODE = auto()  # An address.
    PLACE = auto()  # The instruction to resume at.
    PENDING = auto()  # The address of a Field record for each transfer under way, in check mode.
    WAITING = auto()  # How many there are.
    BOARD = auto()  # The address of a Board, when threads share calls.
    BATCH = auto()  # The address of a Batch.
    SAMPLE = auto()
    STOPS_AT_STAGES = auto()
    FREE = auto()


class Board(IntEnum):
    """The words through which threads share one call."""

    OPEN = 0
    SHARES = 1
    UNCLAIMED = 2
    FINISHED = 3
    RECORD = 4
    FAILED = 5


class Batch(IntEnum):
    """Followed by three words for each input and then each output: its address, that of sample 0, and its bytes."""

    SAMPLES = 0
    CLAIMED = 1  # The address of a count that all threads share.
    INPUTS = 2
    OUTPUTS = 3
    PORTS = 4


class Task(IntEnum):
    START = 0
    RESUME = 1
    SERVE = 2  # Take shares from a Board until it closes.


class Status(IntEnum):
    DONE = 0
    INDEX_OUT_OF_RANGE = 1
    OUTSIDE_ARENA = 2
    COMMAND_TOO_LONG = 3
    NEVER_AWAITED = 4
    PAUSED = 5  # So that Python can see Ctrl-C.
    STAGE_DONE = 6


MAX_PENDING, RECORD_WORDS = 1024, 64
# Work counts iterations of a kernel's loops, and bytes copied.
WORK_PER_PAUSE, WORK_PER_STEP, MIN_SHARED_WORK = 1 << 27, 256, 1 << 19
