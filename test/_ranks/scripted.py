"""What ranks say, without the ranks."""

import json

from torchtestkit._outcomes.events import Event, Kind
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


def collective(name="all_reduce", number=1, group="world", members=(0, 1), timeout=1800.0):
    return {
        "name": name,
        "number": number,
        "group": group,
        "members": list(members),
        "timeout": timeout,
        "shapes": [[4]],
    }


def progress(*pending, issued=None, **fields):
    """Of a rank that waits for the last of `pending`, or that runs if there are none."""
    return {
        "pending": list(pending),
        "issued": {"world": 0} | {c["group"]: c["number"] for c in pending} | (issued or {}),
        "forgotten": False,
        "waiting": "last" if pending else "no",
        "alone": True,
        "has_workers": False,
        "place": ["test_x.py", 7, "step()"],
        "finished": False,
    } | fields
