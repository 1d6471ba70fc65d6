"""What the PTX memory model says of a litmus test's program. Its claims and filter play no part.

`sequential=True` keeps only the executions that some interleaving of the threads gives.
Each function raises `NoAnswer` where a loop that was cut could change its answer.
"""

from msgspec.structs import replace

from warpproof.litmus.claims import TRUE
from warpproof.litmus.program import NoAnswer
from warpproof.litmus.ptx.executions import PtxExecutions

_INTERLEAVING = [
    "{ runs_before(V,W); runs_before(W,V) } = 1 :- conflict(V,W), write(V), write(W), V < W",
    "then(A,B) :- runs_before(A,B)",
    "then(A,B) :- program_order(A,B)",
    "then(A,B) :- reads_from(A,B)",
    "then(A,B) :- fence_order(A,B)",
    "then(A,B) :- coherence(A,B)",
    "then(R,W) :- reads_from(initial,R), conflict(R,W), write(W)",
    "then(R,W) :- reads_from(V,R), runs_before(V,W), R != W",
    "then(A,C) :- meets(A,B), program_order(B,C), leaves(B)",
    ":- last(V,_), runs_before(V,_)",
    "#edge (A,B) : then(A,B)",
]
_SCOPED = [
    "scoped_race :- race(X,Y), not in_each_scope(X,Y)",
    "scoped_race :- race(X,Y), not scope(X,_)",
    "scoped_race :- race(X,Y), not scope(Y,_)",
]


def _executions(test, sequential, statements):
    program = replace(test, claims=(), filter=TRUE)
    return PtxExecutions(program, statements + _INTERLEAVING * sequential)


def has_race(test, *, weak_or_out_of_scope=False, sequential=False):
    """Whether a consistent execution has a data race, even one in which a thread never ends.

    `weak_or_out_of_scope` leaves out the strong pairs that race only by a proxy or an alias.
    """
    executions = _executions(test, sequential, _SCOPED)
    if executions.exists(True, "consistent", "scoped_race" if weak_or_out_of_scope else "racy"):
        return True
    if doubt := executions.doubt(True):
        raise NoAnswer(doubt)
    return False


def outcomes(test, *, sequential=False):
    """The final registers and written locations, as `{"P0:r0": 1, "x": 2}`, of runs that end."""
    executions = _executions(test, sequential, ["values_only"])
    if doubt := executions.doubt(True):
        raise NoAnswer(doubt)
    return [it.values for it in executions.outcomes(True)]
