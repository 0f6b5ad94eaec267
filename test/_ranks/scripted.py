"""What ranks say, without the ranks."""

import json

from torchtestkit._outcomes.events import Event, Kind
from torchtestkit._ranks.diagnosis.ledger import Ledger
from torchtestkit._ranks.diagnosis.rank_log import RankLog
from torchtestkit._ranks.protocol import wire


def said(kind, error=None, *, subtest=False, **fields):
    message = wire.encode(Event(kind, error, **fields))
    return json.loads(json.dumps(message | {"subtest": {"params": {"n": 1}} if subtest else None}))


def connection_closed():
    return RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer [::1]:4")


FAILS = said(Kind.FAILURE, AssertionError("1 != 2"))
RAISES = said(Kind.ERROR, KeyError("x"))
FAILS_IN_A_SUBTEST = said(Kind.FAILURE, AssertionError("3 != 4"), subtest=True)
FAILS_AS_MARKED = said(Kind.FAILURE, AssertionError("known"), reason="a bug", foreseen=True)
CALLS_XFAIL = said(Kind.EXPECTED_FAILURE, reason="a bug")
SKIPS = said(Kind.SKIP, reason="not here")
SKIPS_A_SUBTEST = said(Kind.SKIP, reason="not this", subtest=True)
ECHO = said(Kind.ERROR, connection_closed())


def ended(rank, *events, at=0.0, **fields):
    """The log of a rank that ran its test and exited, unless `fields` say otherwise."""
    usual = {"ready": True, "done": True, "body_ended": not events, "exit_code": 0}
    return RankLog(rank, [(at, event) for event in events], **usual | fields)


class Script:
    """Writes the ranks' records straight into a ledger."""

    def __init__(self, size=2):
        self.ledger = Ledger(size)

    def say(self, rank, *line):
        self.ledger.read(rank, [json.loads(json.dumps(line))])

    def begin(self, rank, name="all_reduce", peer=None, *, group="0", members=None, **fields):
        """Returns the call's number. By default the call has four floats, and is of the world."""
        size = fields.pop("world_size", self.ledger.size)
        usual = {"file": "test_x.py", "line": 7, "shapes": [[4]], "dtype": "float32"}
        usual |= {"gives": None if name == "recv" else 4, "takes": None if name == "send" else 4}
        usual |= {
            "name": name,
            "peer": peer,
            "group": [group, [*(members or range(size))], size, 0],
        }
        self.say(rank, "signature", 0, usual | fields)
        self.say(rank, "begun", number := self.ledger.calls_of(rank) + 1, 0)
        return number

    def call(self, rank, *arguments, **fields):
        self.say(rank, "taken", number := self.begin(rank, *arguments, **fields))
        return number


def progress(calls=0, wait=None, *, timeout=None, **fields):
    """Of a rank that has made so many calls, and waits for the call numbered `wait`, or runs."""
    return {
        "calls": calls,
        "finished": False,
        "alone": True,
        "has_lasting_threads": False,
        "waits_for_the_system": False,
        "wait": wait and {"calls": [wait], "timeout": timeout},
        "timeouts": {},
        "place": ["test_x.py", 7],
        "innermost": ["test_x.py", 7, 0],
        "inside": None,
        "work_done": 0,
    } | fields
