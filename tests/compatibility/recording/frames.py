"""One of each message, with every field set, and the bytes that a Muster makes of them.

Run with an installation's Python, this prints its recording. The messages are written as they are
on the wire. It refuses if a type or a field has no example here, so a new one cannot be missed.
"""

import json

import msgspec

from tests.compatibility import internals
from tests.compatibility.surface import inner_types
from tests.compatibility.values import plain

JOB, ATTEMPT, OTHER = "00000000000000a1", "00000000000000b1", "00000000000000b2"
CARD = {"index": 0, "uuid": "GPU-0", "model": "MI250", "memory_bytes": 2**36, "numa_node": 0}
HARDWARE = {
    "numa_nodes": [{"id": 0, "memory_bytes": 2**34, "distances": [[0, 10]]}],
    "cores": [[[0, 1], 0, 0, True], [[2], 0, -1, False]],
    "gpus": [
        CARD
        | {"peers": [1], "problem": "fan failed", "variable": "ROCR_VISIBLE_DEVICES"}
        | {"is_taken": True, "device": "/dev/nvidia0"}
    ],
    "is_renumbered": True,
    "card_memory_nodes": [1],
    "problem": "the driver is too old",
    "devices": [["serial", "ttyUSB0", 0]],
}
OFFER = {
    "total": {"cpu": 3000, "memory": 2**34, "cores": 1, "serial": 1},
    "labels": {"zone": "a"},
    "enforcement": {
        "cgroups": "v2",
        "cpu": True,
        "memory": False,
        "message": "memory is not limited",
        "cores": "cpuset",
        "gpus": True,
    },
    "taints": [{"key": "team", "value": "ml", "effect": "PreferNoSchedule"}],
    "hardware": HARDWARE,
    "containers": True,
    "failed_check": "no /data",
    "features": ["exclusive", "gang", "image", "volumes", "teleport"],
}
GRANT = {
    "cpu_milli": 2000,
    "memory_bytes": 2**30,
    "ports": {"http": 20001},
    "cpu_ids": [0, 1],
    "share_in": 0,
    "numa_nodes": [0],
    "numa_memory": [[0, 2**30]],
    "revocable_milli": 500,
    "gpus": [{"index": 0, "uuid": "GPU-0", "milli": 250}],
    "custom": {"serial": 1},
    "devices": [["serial", "ttyUSB0"]],
    "volumes": {"VOLUME_DATA": "data"},
    "volume_providers": {"data": "disk-1"},
}
BARE_ORDER = {
    "attempt_id": OTHER,
    "job_id": JOB,
    "argv": ["serve", "--né"],
    "env": {"MODE": "fast"},
    "grant": {"cpu_milli": 100},
    "grace_s": 30.0,
}
ORDER = BARE_ORDER | {
    "attempt_id": ATTEMPT,
    "grant": GRANT,
    "workdir": "/srv",
    "time_limit_s": 60.0,
    "check": {
        "kind": "http",
        "interval_s": 5.0,
        "timeout_s": 4.0,
        "failures": 3,
        "start_within_s": 600.0,
        "port": 20001,
        "path": "/health",
        "argv": ["true"],
        "host": "alpha.example",
    },
    "lease": {"confirmed_ms": 1234, "seconds": 15.0},
    "service": True,
    "user": "ann",
    "by_admin": True,
    "own_volumes": ["VOLUME_DATA"],
    "image": "busybox:1",
    "upload": "c0ffee",
    "hosts": ["alpha", "beta"],
    "job": "web",
    "index": 1,
    "umask": 7,
    "warning": ["USR1", 120.0],
    "requeue": True,
    "see_all_gpus": True,
    "token": "muster_secret_pin",
    "wrapper": ["nice"],
    "secrets": {"HF_TOKEN": False},
    "own_variables": ["MODE"],
    "script": "#!/bin/sh\n",
    "log_file": "web.out",
    "input": {"tty": True, "reconnect_s": 60.0},
}
RUNNING = {
    "pid": 4242,
    "started_at": 1_700_000_000.5,
    "healthy": True,
    "check_message": "slow",
    "check_quote": "still loading",
    "ready": True,
    "stopping": True,
    "time_limit_s": 120.0,
}
RESULT = {
    "state": "failed",
    "reason": "exited",
    "message": "exited with code 3",
    "exit_code": 3,
    "finished_at": 1_700_000_009.5,
    "peak_memory_bytes": 2**20,
    "output_bytes": 5,
    "output_tail": "oops\n",
    "quote": "oops",
    "cpu_s": 1.5,
    "gpu": [1.5, 3.0, 1.0, 0.5, 1, 2],
}
VOLUME = {"name": "data", "size_bytes": 2**30, "path": "/disk/data", "owner": "ann"}
REQUEST = {"id": "op-1", "kind": "reserve", "parameters": {"user": "ann"}, "holds": {"cpu": 1000}}
OUTCOME = REQUEST | {"state": "dropped", "message": "it changed", "reason": "stale"}
HELD_BY_PROVIDER = {"volumes": [VOLUME | {"problem": "it is missing"}], "operations": [OUTCOME]}
PROVIDER = {"name": "host", "version": "v1", "reservations": {"ann": {"cpu": 1000}}}
SHARE = HELD_BY_PROVIDER | {
    "provider": PROVIDER | {"kinds": ["reserve"], "total": {"cpu": 3000}, "problem": "it hangs"},
    "listed": ["op-1"],
}
HELLO = {"t": "Hello", "name": "alpha", "credential": "c" * 32, "run_id": OTHER, "clock_ms": 1234}
BARE_OFFER = {
    "total": {"cpu": 1000, "memory": 2**30},
    "labels": {},
    "enforcement": {"cgroups": "none", "cpu": False, "memory": False},
}
WELCOME = {"t": "Welcome", "cluster_id": JOB, "connection": 5, "heartbeat_s": 3.0, "mark": [7, 9]}
DEVICE = {"id": "ttyUSB0", "numa_node": 0, "env": {"TTY": "ttyUSB0"}}
SIZE = {"t": "Size", "rows": 24, "columns": 80}
OPENINGS = [
    {"t": "Attach", "offset": 4, "size": SIZE},
    {"t": "Attach"},
    {"t": "Exec", "argv": ["sh"], "stdin": True, "term": "xterm", "size": SIZE},
    {"t": "Exec", "argv": ["sh"]},
    {"t": "Forward", "port": "http"},
    {"t": "Signal", "name": "SIGUSR1", "to": "steps"},
    {"t": "Signal", "name": "SIGUSR1"},
    {"t": "Step", "id": ATTEMPT, "command": "./a.out", "resume": True},
    {"t": "Step", "id": ATTEMPT},
]
IN_STREAM = [
    {"t": "InStream", "stream": 1, "frame": frame}
    for frame in (
        *({"t": tag} for tag in ("Opened", "Data", "Size", "Taken", "Ended")),
        {"t": "Data", "data": b"\xff", "stderr": True},
        SIZE,
        {"t": "Taken", "frames": 0},
        {"t": "Ended", "exit_code": 127, "reason": "command_not_found", "message": "no such thing"},
    )
]

# Most come twice, in full and bare, since what a field means when it is left out is a promise too.
EXAMPLES = {
    "from_agent": [
        HELLO | {"cluster_id": JOB, "offer": OFFER, "host": "alpha.example", "mark": [7, 9]},
        HELLO | {"cluster_id": None, "offer": BARE_OFFER},
        {
            "t": "Report",
            "revision": 2,
            "revocable_milli": 900,
            "held": [ATTEMPT],
            "problems": ["its disk is full"],
            "changes": {ATTEMPT: RUNNING, OTHER: {"result": RESULT, "refused": True}},
            "described": {ATTEMPT: {"job": "web", "job_id": JOB, "index": 1, "grant": GRANT}},
            "supply": {"offer": OFFER, "shares": [SHARE, {"provider": {"name": "gpus"}}]},
        },
        {"t": "Report", "revision": 3, "changes": {ATTEMPT: {"result": {"state": "succeeded"}}}},
        {"t": "Report", "revision": 0},
        {
            "t": "b",
            "r": 2,
            "d": 2**64 - 1,
            "c": 1234,
            "u": [1500, 2048],
            "s": {ATTEMPT: [9, 1, 2, RESULT["gpu"]]},
        },
        {"t": "b", "r": 0, "d": 0, "c": 0},
        {
            "t": "LogChunk",
            "reader": 1,
            "last": True,
            "missing": True,
            "pieces": [[0, "stdout", b"out\n"], [4, "stderr", b"\xff\x00"]],
        },
        {"t": "LogChunk", "reader": 1},
        *IN_STREAM,
    ],
    "from_server": [
        WELCOME | {"takes_any_reason": True},
        WELCOME,
        {"t": "Rejection", "reason": "name_busy", "message": "another agent has that name"},
        {
            "t": "Assign",
            "revision": 2,
            "run": [ORDER, BARE_ORDER],
            "go": [ATTEMPT],
            "stop": [OTHER],
            "forget": [OTHER],
            "deleted_jobs": [JOB],
            "describe": [ATTEMPT],
            "operations": [REQUEST | {"provider": "host", "version": "v1", "was_listed": True}],
            "acknowledge": ["op-0"],
            "beat_now": True,
            "list_all": True,
            "open_logs": True,
            "serial": 9,
            "time_limits": {ATTEMPT: 120.0},
        },
        {"t": "Assign", "revision": 1},
        {"t": "e", "c": 1234, "s": 9},
        {"t": "e", "c": 1234},
        {
            "t": "OpenLog",
            "reader": 1,
            "job_id": JOB,
            "attempt_id": ATTEMPT,
            "offset": 4,
            "tail_lines": 10,
            "follow": True,
            "most_bytes": 4096,
        },
        {"t": "OpenLog", "reader": 1, "job_id": JOB, "attempt_id": ATTEMPT},
        {"t": "MoreLog", "reader": 1, "most_bytes": 4096},
        {"t": "MoreLog", "reader": 1},
        {"t": "CloseLog", "reader": 1},
        *(
            {"t": "OpenStream", "stream": 1, "attempt_id": ATTEMPT, "opening": one, "host": "alpha"}
            for one in OPENINGS
        ),
        *IN_STREAM,
        {"t": "CloseStream", "stream": 1},
    ],
    "from_provider": [
        {"type": "subscribe", "protocol": 1, "name": "licences", "kinds": ["renew"]},
        {"type": "subscribe", "protocol": 1, "name": "licences"},
        {
            "type": "state",
            "revision": 3,
            "version": "v1",
            "hardware": HARDWARE,
            "resources": [
                {"name": "matlab", "count": 4, "numa_node": 0, "env": {"LM_SERVER": "27000@lic"}},
                {"name": "serial", "devices": [DEVICE, {"id": "ttyUSB1"}]},
            ],
            **HELD_BY_PROVIDER,
            "reservations": {"ann": {"cpu": 1000}},
        },
        {"type": "state", "operations": [{"id": "op-2", "state": "pending"}]},
    ],
    "to_provider": [
        {"type": "poll", "revision": 1},
        {"type": "apply", "revision": 2, "version": "v1"} | REQUEST,
        {"type": "acknowledge", "revision": 3, "id": "op-1"},
    ],
}


def codec_of(direction):
    """The functions that decode and encode the messages which go that way."""
    if direction == "to_provider":
        return msgspec.json.Decoder(internals.find("ToProvider")).decode, msgspec.json.encode
    encode = msgspec.json.encode if direction == "from_provider" else internals.find("encode_frame")
    return internals.find(f"decode_{direction}"), encode


def digest_of(report):
    """What a heartbeat says of the attempts in a decoded report."""
    return internals.find("digest")(report.changes.items())


def record():
    for direction, examples in EXAMPLES.items():
        decode, encode = codec_of(direction)
        is_text = direction.endswith("provider")
        messages = [decode(encode(one)) for one in examples]
        unset = _all_fields(msgspec.inspect.type_info(decode.__self__.type)) - _set_fields(messages)
        assert not unset, f"{__file__} needs examples of {sorted(unset)}"
        for message in messages:
            data = encode(message)
            frame = {"direction": direction, "means": plain(message)}
            frame |= {"line": data.decode()} if is_text else {"hex": data.hex()}
            if frame["means"].get("changes"):
                frame["digest"] = digest_of(message)
            yield frame


def _all_fields(kind):
    found = set().union(*map(_all_fields, inner_types(kind)))
    for field in getattr(kind, "fields", ()):
        found |= {f"{kind.cls.__name__}.{field.name}", *_all_fields(field.type)}
    return found


def _set_fields(value):
    if isinstance(value, dict | list | tuple):
        return set().union(*map(_set_fields, value.values() if isinstance(value, dict) else value))
    found = set()
    for field in msgspec.structs.fields(value) if isinstance(value, msgspec.Struct) else ():
        one, factory = getattr(value, field.name), field.default_factory
        if one != (field.default if factory is msgspec.NODEFAULT else factory()):
            found |= {f"{type(value).__name__}.{field.name}", *_set_fields(one)}
    return found


if __name__ == "__main__":
    for frame in record():
        print(json.dumps(frame))
