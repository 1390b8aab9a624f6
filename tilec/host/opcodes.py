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
    CALL = 15  # first register of its arguments, the kernel, its work
    HELP = 16  # the same for one of the machine's helpers, which gets the registers too
    STAGE_DONE = 17  # the stage's number
    LOAD_ROW = 18  # a table's address, the row, its length. Above the rows stand the registers to set, and to add.
    LOAD_POSITION = 19  # result, address, its limit
    END = 20


class Field(IntEnum):
    """The registers of one transfer, followed by a count and a stride for each plane loop."""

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
    CODE = auto()  # An address.
    PLACE = auto()  # The instruction to resume at.
    PENDING = auto()  # The address of a Field record for each transfer under way, in a strict run.
    WAITING = auto()  # How many there are.
    BOARD = auto()  # The address of a Board, when threads share calls.
    BATCH = auto()  # The address of a Batch.
    EXCHANGE = auto()  # The helper that feeds it.
    SAMPLE = auto()  # The first of those under way.
    LANES = auto()  # How many they are.
    LANE = auto()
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
    KERNEL = 6
    SHARE = 7  # The helper that shares a call.


class Batch(IntEnum):
    """Followed by a Port for each input, and then for each output."""

    SAMPLES = 0
    CLAIMED = 1  # The address of a count that all threads share.
    INPUTS = 2
    OUTPUTS = 3
    LANES = 4
    PORTS = 5


class Port(IntEnum):
    HOME = 0  # Of the first lane.
    LANE_BYTES = 1
    OUTSIDE = 2  # The address of sample 0.
    BYTES = 3


class Task(IntEnum):
    START = 0
    RESUME = 1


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
