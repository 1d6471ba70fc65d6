"""PTX litmus tests: the ISA's examples restated, and near misses of each rule.

The claims and the races are model-labelled, from the ISA's text.
"""

from itertools import zip_longest
from typing import NamedTuple

ONE_CTA = ("cta 0,gpu 0",) * 4
TWO_GPUS = ("cta 0,gpu 0", "cta 0,gpu 1")
ONE_CLUSTER = ("cta 0,cluster 0,gpu 0", "cta 1,cluster 0,gpu 0", "cta 2,cluster 0,gpu 0")
PAIR_AND_ONE = ("cta 0,gpu 0", "cta 0,gpu 0", "cta 1,gpu 0")


def table(*threads, claim="", places=None, start=""):
    """Dat3M's format, from a string for each thread. By default, each has a CTA of its own."""
    places = places or [f"cta {at},gpu 0" for at in range(len(threads))]
    columns = [[f"P{at}@{places[at]}", *it.split("; ")] for at, it in enumerate(threads)]
    rows = "".join(f"{' | '.join(it)} ;\n" for it in zip_longest(*columns, fillvalue=""))
    return f"PTX test\n{{ {start} }}\n{rows}{claim}\n"


class Case(NamedTuple):
    text: str
    forbidden_by: str
    """The axiom, if the claim is that an outcome never happens."""
    racy: bool


def allowed(outcome, *threads, racy, **options):
    return Case(table(*threads, claim=f"exists ({outcome})", **options), "", racy)


def forbidden(outcome, *threads, racy, by="Causality", **options):
    return Case(table(*threads, claim=f"~exists ({outcome})", **options), by, racy)


def passing(release, acquire, *others, orders, seen=1, load="ld.weak r1, x", **options):
    """Thread 1 reads the data if it sees the flag. Unless that is ordered, it races too."""
    threads = f"st.weak x, 1; {release}", f"{acquire}; bne r0, {seen}, OUT; {load}; OUT:", *others
    make = forbidden if orders else allowed
    options = {"racy": not orders} | options
    return make(f"P1:r0 == {seen} /\\ P1:r1 == 0", *threads, **options)


def buffering(first, second, make, **options):
    threads = (
        f"st.relaxed.sys x, 1; {first}; ld.relaxed.sys r0, y",
        f"st.relaxed.sys y, 1; {second}; ld.relaxed.sys r0, x",
    )
    return make("P0:r0 == 0 /\\ P1:r0 == 0", *threads, racy=False, **options)


def handed(before, after, *others, orders, **options):
    """Thread 1 reads the data whatever happens."""
    make = forbidden if orders else allowed
    threads = f"st.weak x, 1; {before}", f"{after}; ld.weak r0, x", *others
    return make("P1:r0 == 0", *threads, racy=not orders, **{"places": ONE_CTA} | options)


def alone(instructions, orders):
    """One thread stores 1 and reads it back, by other names."""
    make = forbidden if orders else allowed
    return make("P0:r0 == 0", instructions, racy=not orders, start=NAMES)


def locked(take, give):
    return [
        f"SPIN:; {take}; bne r0, 0, SPIN; ld.weak r1, x; add r2, r1, 1; st.weak x, r2; {give}"
    ] * 2


NAMES = "x = 0; y @ generic aliases x; s @ surface aliases x; t @ texture aliases x;"
RELEASE, ACQUIRE = "st.release.gpu f, 1", "ld.acquire.gpu r0, f"
STORE, LOAD = "st.relaxed.gpu f, 1", "ld.relaxed.gpu r0, f"
SYNC = "bar.cta.sync 0"
ARRIVE, WAIT = "barrier.cluster.arrive", "barrier.cluster.wait"
THIN_AIR = "No Thin Air"
FENCED_SURFACE = "fence.proxy.surface; suld.weak r1, s"

# fmt: off
CASES = {
    # The ISA's examples
    "atomics in scope": forbidden("x != 2", *["atom.sys.add r0, x, 1"] * 2, racy=False, by="Atomicity"),
    "atomics out of scope": allowed("x == 1", "atom.cta.add r0, x, 1", "atom.gpu.add r0, x, 1", racy=True),
    "load buffering": forbidden("x == 42", "ld r0, x; st y, r0", "ld r0, y; st x, r0", racy=True, by=THIN_AIR),
    "coherent reads": forbidden("P1:r0 == 1 /\\ P1:r1 == 0", "st.relaxed.sys x, 1", "ld.relaxed.sys r0, x; ld.relaxed.sys r1, x", racy=False),
    "message passing": passing(f"fence.sys; {STORE}", f"{LOAD}; fence.sys", orders=True),
    "alias fence": alone("st x, 1; fence.proxy.alias; ld r0, y", orders=True),
    "store buffering": buffering("fence.sc.sys", "fence.sc.sys", forbidden),
    "store buffering, acq_rel": buffering("fence.sc.sys", "fence.acq_rel.sys", allowed),
    "red does not acquire": allowed("P1:r1 == 0 /\\ f == 2", f"st x, 42; {RELEASE}", "red.sys.add f, 1; fence.acquire.gpu; ld r1, x", racy=True),
    "atom does": forbidden("P1:r1 == 0 /\\ f == 2", f"st x, 42; {RELEASE}", "atom.sys.add r0, f, 1; fence.acquire.gpu; ld r1, x", racy=True),
    # Scopes
    "release and acquire": passing(RELEASE, ACQUIRE, orders=True),
    "cta scope in a CTA": passing("st.release.cta f, 1", "ld.acquire.cta r0, f", orders=True, places=ONE_CTA),
    "one scope too narrow": passing(RELEASE, "ld.acquire.cta r0, f", orders=False),
    "cluster scope in a cluster": passing("st.release.cluster f, 1", ACQUIRE, orders=True, places=ONE_CLUSTER),
    "cluster scope outside": passing("st.release.cluster f, 1", ACQUIRE, orders=False),
    "gpu scope between GPUs": passing(RELEASE, ACQUIRE, orders=False, places=TWO_GPUS),
    "volatile is relaxed.sys": passing("membar.sys; st.volatile f, 1", "ld.volatile r0, f; membar.sys", orders=True, places=TWO_GPUS),
    "narrow fence": passing(f"fence.cta; {STORE}", ACQUIRE, orders=False),
    "wide fences, narrow flag": passing("fence.gpu; st.relaxed.cta f, 1", f"{LOAD}; fence.gpu", orders=False),
    "cumulativity": passing("st.release.cta g, 1", ACQUIRE, f"ld.acquire.cta r0, g; beq r0, 0, OUT; {RELEASE}; OUT:", orders=True, places=PAIR_AND_ONE[1:] + PAIR_AND_ONE[:1]),
    # Patterns
    "no release": passing(STORE, ACQUIRE, orders=False),
    "no acquire": passing(RELEASE, LOAD, orders=False),
    "fence that only acquires": passing(f"fence.acquire.gpu; {STORE}", ACQUIRE, orders=False),
    "fence that only releases": passing(RELEASE, f"{LOAD}; fence.release.gpu", orders=False),
    "weak flag": passing("fence.gpu; st.weak f, 1", ACQUIRE, orders=False),
    "store after the release": passing(f"{RELEASE}; st.relaxed.gpu f, 2", ACQUIRE, seen=2, orders=True),
    "release of another flag": passing(f"st.release.gpu g, 1; {STORE}", ACQUIRE, orders=False),
    "acquire after the read": passing(RELEASE, f"{LOAD}; ld.acquire.gpu r2, f", "st.relaxed.gpu f, 2", orders=True),
    "acquire of another flag": passing(RELEASE, f"{LOAD}; ld.acquire.gpu r2, g", orders=False),
    "failed cas acquires": passing(RELEASE, "atom.acquire.gpu.cas r0, f, 7, 8", orders=True),
    "failed cas writes nothing": allowed("x == 0", "atom.cas r0, x, 7, 8", "ld.weak r0, x", racy=False),
    # Observation
    "through a red": passing(RELEASE, ACQUIRE, "red.add f, 2", seen=3, orders=True),
    "through a narrow atomic": passing(RELEASE, ACQUIRE, "red.cta.add f, 2", seen=3, orders=False),
    "not through a store": passing(RELEASE, ACQUIRE, f"{LOAD}; beq r0, 0, OUT; st.relaxed.gpu f, 2; OUT:", seen=2, orders=False),
    "an observed write precedes": forbidden("P1:r0 == 1 /\\ P1:r1 == 0", STORE, f"{LOAD}; beq r0, 0, OUT; ld.weak r1, f; OUT:", racy=False),
    "weak reads go back": allowed("P1:r0 == 1 /\\ P1:r1 == 0", STORE, "ld.weak r0, f; ld.weak r1, f", racy=True),
    # Axioms
    "read before a later write": forbidden("P0:r0 == 1 /\\ P1:r0 == 1", f"ld r0, x; {RELEASE}", f"{ACQUIRE}; st x, 1", racy=True),
    "writes in causality order": forbidden("P1:r0 == 1 /\\ x == 1", f"st x, 1; {RELEASE}", f"{ACQUIRE}; beq r0, 0, OUT; st x, 2; OUT:", racy=False, by=""),
    "racing writes have no order": allowed("P0:r0 == 2 /\\ P1:r0 == 1", "st x, 1; ld r0, x", "st x, 2; ld r0, x", racy=True),
    "strong writes have one": forbidden("P0:r0 == 2 /\\ P1:r0 == 1", *(f"st.relaxed.gpu x, {n}; ld.relaxed.gpu r0, x" for n in "12"), racy=False),
    "mixed scopes on one location": forbidden("P1:r0 == 1 /\\ P2:r0 == 2 /\\ P2:r1 == 0", "st.relaxed.cta x, 1", "atom.exch r0, x, 2", "ld.relaxed.gpu r0, x; ld.relaxed.gpu r1, x", racy=True, places=PAIR_AND_ONE),
    "an atomic follows what it read": forbidden("P1:r0 == 1 /\\ x == 1", "st.relaxed.gpu x, 1", "atom.add r0, x, 2", racy=False, by="Per Location"),
    "writes in program order": forbidden("x == 1", "st x, 1; st x, 2", racy=False, by=""),
    "fences in causality order": passing(f"fence.sc.gpu; {STORE}", f"{LOAD}; fence.sc.gpu", orders=True),
    "narrow fence.sc": buffering("fence.sc.cta", "fence.sc.gpu", allowed),
    "independent reads": allowed("P2:r0 == 1 /\\ P2:r1 == 0 /\\ P3:r0 == 1 /\\ P3:r1 == 0", "st.release.gpu x, 1", "st.release.gpu y, 1", *(f"ld.acquire.gpu r0, {a}; ld.acquire.gpu r1, {b}" for a, b in ("xy", "yx")), racy=False),
    "load buffering, no dependency": allowed("P0:r0 == 1 /\\ P1:r0 == 1", "ld r0, x; st y, 1", "ld r0, y; st x, 1", racy=True),
    "branches out of thin air": forbidden("x == 1", *(f"ld r0, {a}; beq r0, 0, OUT; st {b}, 1; OUT:" for a, b in ("xy", "yx")), racy=False, by=THIN_AIR),
    "stores after the join": allowed("P0:r0 == 1 /\\ P1:r0 == 1", *(f"ld r0, {a}; beq r0, 0, OUT; ld r1, 5; OUT:; st {b}, 1" for a, b in ("xy", "yx")), racy=True),
    "a register set under a branch": forbidden("x == 1", "ld r0, x; ble r0, 0, OUT; ld r1, 1; OUT:; st y, r1", "ld r0, y; add r1, 0, r0; st x, r1", racy=True, by=THIN_AIR),
    # Barriers
    "barrier": handed(SYNC, SYNC, orders=True),
    "barriers of two CTAs": handed(SYNC, SYNC, orders=False, places=None),
    "two barriers": handed(SYNC, "bar.cta.sync 1", orders=False),
    "two phases": handed(SYNC, f"{SYNC}; {SYNC}", orders=True),
    "the second phase is later": allowed("P1:r0 == 0", f"{SYNC}; st x, 1; {SYNC}", f"{SYNC}; ld r0, x; {SYNC}", racy=True, places=ONE_CTA),
    "arrive releases": handed("bar.cta.arrive 0", SYNC, orders=True),
    "arrive does not acquire": handed(SYNC, "bar.cta.arrive 0", orders=False),
    "count of all": handed(*["bar.cta.sync 0, 0, 3"] * 3, orders=True),
    "count of some": handed(*["bar.cta.sync 0, 0, 2"] * 4, orders=False),
    "cluster barrier": handed(f"{ARRIVE}; {WAIT}", f"{ARRIVE}; {WAIT}", orders=True, places=ONE_CLUSTER),
    "between arrive and wait": allowed("P1:r0 == 0", f"{ARRIVE}; st x, 1; {WAIT}", f"{ARRIVE}; {WAIT}; ld r0, x", racy=True, places=ONE_CLUSTER),
    "a barrier waits for a spin": forbidden("P1:r0 == 0", f"SPIN:; {ACQUIRE}; beq r0, 0, SPIN; {SYNC}", f"{SYNC}; ld r0, x", f"st x, 1; {RELEASE}", racy=False, places=PAIR_AND_ONE),
    # Loops
    "lock by cas": forbidden("x != 2", *locked("atom.acquire.gpu.cas r0, m, 0, 1", "st.release.gpu m, 0"), racy=False, by=""),
    "lock by exchange": forbidden("x != 2", *locked("atom.acquire.gpu.exch r0, m, 1", "st.release.gpu m, 0"), racy=False, by=""),
    "lock with no release": allowed("x == 1", *locked("atom.acquire.gpu.cas r0, m, 0, 1", "st.relaxed.gpu m, 0"), racy=True),
    "race in a lap that fails": forbidden("P1:r1 == 0", f"st x, 1; {RELEASE}", f"SPIN:; {ACQUIRE}; ld r1, x; bge r0, 1, OUT; goto SPIN; OUT:", racy=True),
    # Proxies
    "alias, no fence": alone("st x, 1; fence.sc.sys; ld r0, y", orders=False),
    "surface, no fence": alone("st x, 1; suld r0, s", orders=False),
    "one proxy": alone("sust s, 1; suld r0, s", orders=True),
    "one proxy, one CTA": forbidden("P1:r0 == 0", f"sust s, 1; {SYNC}", f"{SYNC}; suld r0, s", racy=False, places=ONE_CTA, start=NAMES),
    "one proxy, two CTAs": allowed("P1:r0 == 1 /\\ P1:r1 == 0", f"sust s, 1; {RELEASE}", f"{ACQUIRE}; suld r1, s", racy=True, start=NAMES),
    "two proxy fences": alone("sust s, 1; fence.proxy.surface; fence.proxy.texture; tld r0, t", orders=True),
    "two proxy fences, swapped": alone("sust s, 1; fence.proxy.texture; fence.proxy.surface; tld r0, t", orders=False),
    "proxy fence by the reader": passing(RELEASE, ACQUIRE, load=FENCED_SURFACE, orders=True, start=NAMES),
    "proxy fence in another CTA": passing(f"fence.proxy.surface; {RELEASE}", ACQUIRE, load="suld r1, s", orders=False, start=NAMES),
}
# fmt: on
