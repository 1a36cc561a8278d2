"""The keeper: the parent of one attempt's processes, which outlives the agent.

It starts the command, copies its output to capped log files, enforces the time limit and the lease,
ends every descendant, and records the result. It serves one attempt at a time. It is a fork of one
bare interpreter (`forker`), and shares nearly all its memory with the other keepers. Each page that
it touches stops being shared, so this package uses the cheapest parts of the standard library,
`muster.processes` and `muster.steps`, and nothing else.

A new agent adopts the keepers of an older one, so the files in an attempt's directory are a
versioned part of the agent's state:

    status    what has happened, one entry a line (see `status`)
    news      a FIFO that the keeper holds open. A byte means "look again". End of file proves
              that the keeper is done, which no process id could do.
    control   a FIFO of requests to the keeper. Each is a letter, and a capital one is followed
              by its argument and a newline.
    input     a FIFO of the command's standard input, if it takes any (see `input`)
    log.N     output (see `output`)

The agent reaches all but the log through links of its own (see `run.keeper_index`).

A keeper runs for weeks and is never upgraded, and those of the first release take any request that
they do not know for a stop. So the agent stores with each order which requests its keeper serves,
and sends no other.
"""

STATUS = "status"
NEWS = "news"
CONTROL = "control"
INPUT = "input"

# Why a keeper stopped its command. The first three are also the requests to do so.
STOP = "s"
STOP_UNHEALTHY = "u"
STOP_EVICTED = "e"
STOP_AT_TIME_LIMIT = "t"
STOP_AT_LEASE_END = "l"
STOP_DISCONNECTED = "d"

TELL_OF_OUTPUT = "o"  # Send news once, when there is output that has not been told of.
SET_TIME_LIMIT = "T"  # Seconds from the command's start.
CLIENT_IS_THERE = "W"  # The rows and columns of its window.
SIGNAL = "G"  # Its number, and "command", "steps" or "all".

# Each request that this release's keepers serve, with what it asks for.
REQUESTS = {
    STOP: "stop",
    STOP_UNHEALTHY: "stop as unhealthy",
    STOP_EVICTED: "stop as evicted",
    TELL_OF_OUTPUT: "tell of new output",
    SET_TIME_LIMIT: "take a new time limit",
    CLIENT_IS_THERE: "take input",
    SIGNAL: "pass on a signal",
}
