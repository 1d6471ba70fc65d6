"""Seeded random PTX litmus tests, in which threads share weak data.

Each is an idiom of synchronisation with random spellings, slips and stray instructions, so that
about half are race-free. Under a fair scheduler, every one ends.
"""

import random
from itertools import count, pairwise, zip_longest

from warpproof.litmus import reading

SLIP = 0.1
"""The chance, at each choice, of one that may be too weak."""


def random_test(seed):
    return reading.parse(random_text(seed), f"random-{seed}")


def random_text(seed):
    """In Dat3M's format, so `warpproof litmus check` explains it."""
    program = _Program(random.Random(seed))
    idioms = [program.chain] * 3 + [program.lock] * 2
    program.random.choice([*idioms, program.counter, program.leaders, program.dekker])()
    return program.text(f"random-{seed}")


class _Thread:
    def __init__(self, program, number, place):
        self.program, self.random = program, program.random
        self.number, self.place = number, place
        self.lines, self.numbers = [], count()

    def add(self, *lines):
        self.lines += lines

    def fresh(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def fence(self, half):
        kinds = [half, "acq_rel", "sc"]
        kinds = ["acquire", "release", ""] if self.program.slips() else kinds
        if kind := self.random.choice(kinds):
            self.add(f"fence.{kind}.{self.program.scope()}")

    def access(self, name, order, location, *values):
        """`name` is `ld`, `st`, or an atomic with its operation. Gives the register."""
        name, dot, operation = name.partition(".")
        if self.program.slips():
            order = "relaxed" if operation else self.random.choice(["relaxed", "weak"])
        scope = "" if order == "weak" else f".{self.program.scope()}"
        result = [self.fresh("r")] if name in ("ld", "atom") else []
        operands = ", ".join([*result, location, *map(str, values)])
        self.add(f"{name}.{order}{scope}{dot}{operation} {operands}")
        return "".join(result)

    def touch(self, location="x", writes=None):
        writes = self.random.random() < 0.6 if writes is None else writes
        if writes:
            self.add(f"st.weak {location}, {self.number + 1}")
        else:
            self.add(f"ld.weak {self.fresh('r')}, {location}")

    def release(self, location, *writes):
        """By one of the writes, each a name and its values."""
        name, *values = self.random.choice(writes)
        if is_fenced := self.random.random() < 0.45:
            self.fence("release")
        self.access(name, "relaxed" if is_fenced else "release", location, *values)

    def acquire(self, location, reads, fails, spins):
        """Reads, and branches if `fails`, such as `beq {}, 0`. Gives the label that skips."""
        name, *values = self.random.choice(reads)
        pattern = self.random.choices(["operation", "fence", "reread"], [5, 4, 1])[0]
        label = self.fresh("LC")
        self.add(*[f"{label}:"] * spins)
        order = "acquire" if pattern == "operation" else "relaxed"
        self.add(f"{fails.format(self.access(name, order, location, *values))}, {label}")
        if pattern == "fence":
            self.fence("acquire")
        elif pattern == "reread":
            self.access("ld", "acquire", location)
        return [] if spins else [f"{label}:"]

    def signal(self, flag):
        self.release(flag, ("st", 1), ("st", 1), ("atom.exch", 1), ("atom.add", 1), ("red.add", 1))
        if self.random.random() < 0.15:
            self.access("st", "relaxed", flag, 2)

    def wait(self, flag, spins):
        reads = [("ld",), ("ld",), ("ld",), ("atom.cas", 1, 1), ("atom.add", 0)]
        return self.acquire(flag, reads[: -1 if spins else None], "beq {}, 0", spins)

    def meddle(self, flag):
        """An atomic hands a release on, and a store does not. Neither clears the flag."""
        name, *values = self.random.choice(
            [("atom.add", 0), ("red.add", 0), ("atom.cas", 1, 2), ("st", 2), ("ld",)]
        )
        self.access(name, "relaxed", flag, *values)


class _Program:
    def __init__(self, chance):
        self.random = chance
        size = chance.choice([2, 2, 3, 3, 4])
        ctas = chance.randint(1, min(size, 3))
        owners = [*range(ctas), *(chance.randrange(ctas) for _ in range(size - ctas))]
        chance.shuffle(owners)
        self.threads = [_Thread(self, at, f"cta {it},gpu 0") for at, it in enumerate(owners)]
        self.scopes = ["cta", "cluster", "gpu", "sys"]  # each CTA is a cluster of its own
        self.wide_enough = self.scopes if ctas == 1 else self.scopes[2:]

    def slips(self):
        return self.random.random() < SLIP

    def scope(self):
        return self.random.choice(self.scopes[:2] if self.slips() else self.wide_enough)

    def chain(self):
        """Each thread hands the data to the next. The others meddle with a flag."""
        size = self.random.randint(2, len(self.threads))
        links = self.threads[:size]
        links[0].touch(writes=self.random.random() < 0.8)
        spins, skips = True, []
        for at, (giver, taker) in enumerate(pairwise(links)):
            giver.signal(f"f{at}")
            giver.add(*skips)
            if self.slips():
                giver.touch()
            spins &= self.random.random() < 0.5  # a thread that may skip is not waited for
            skips = taker.wait(f"f{at}", spins)
            if taker is links[-1] or self.random.random() < 0.5:
                taker.touch()
        links[-1].add(*skips)
        for thread in self.threads[size:]:
            thread.meddle(f"f{self.random.randrange(size - 1)}")

    def lock(self):
        """By compare-and-swap, by exchange, or by tickets."""
        takes = self.random.choice([("atom.cas", 0, 1), ("atom.cas", 0, 1), ("atom.exch", 1), None])
        for thread in self.threads[:3]:
            if takes:
                skips = thread.acquire("lock", [takes], "bne {}, 0", self.random.random() < 0.6)
                gives = [("st", 0), ("atom.exch", 0), ("atom.cas", 1, 0)]
            else:
                ticket = thread.access("atom.add", "relaxed", "tickets", 1)
                skips = thread.acquire("lock", [("ld",)], f"blt {{}}, {ticket}", spins=True)
                gives = [("atom.add", 1), ("red.add", 1)]
            thread.touch()
            thread.release("lock", *gives)
            thread.add(*skips)
        for thread in self.threads[3:]:
            thread.access("ld", "relaxed", "lock")

    def counter(self):
        """The last thread to count itself reads what the others wrote."""
        for thread in self.threads:
            thread.touch(f"x{thread.number}", writes=True)
            if is_fenced := self.random.random() < 0.5:
                thread.fence("release")
            seen = thread.access("atom.add", "relaxed" if is_fenced else "acq_rel", "count", 1)
            label = thread.fresh("LC")
            thread.add(f"bne {seen}, {len(self.threads) - 1}, {label}")
            if is_fenced:
                thread.fence("acquire")
            thread.touch(f"x{self.random.choice(self.threads).number}")
            thread.add(f"{label}:")

    def leaders(self):
        """A barrier gathers a CTA, and one of its threads signals to another CTA, or waits."""
        places = dict.fromkeys(it.place for it in self.threads)
        givers, *others = ([it for it in self.threads if it.place == own] for own in places)
        self.random.choice(givers).touch(writes=True)
        self.gather(givers)
        if others:
            self.random.choice(givers).signal("f0")
        for takers in others or [givers]:
            if others:
                self.random.choice(takers).wait("f0", spins=True)
                self.gather(takers)
            self.random.choice(takers).touch(writes=None if len(others) < 2 else self.slips())

    def gather(self, threads):
        if len(threads) > 1 and not self.slips():
            for thread in threads:
                thread.add("bar.cta.sync 0")

    def dekker(self):
        """Only `fence.sc` keeps both threads from finding the other's flag clear."""
        for at, thread in enumerate(self.threads[:2]):
            thread.access("st", "relaxed", f"f{at}", 1)
            kind = "sc" if self.random.random() < 0.8 else "acq_rel"
            thread.add(f"fence.{kind}.{self.scope()}")
            seen, label = thread.access("ld", "relaxed", f"f{1 - at}"), thread.fresh("LC")
            thread.add(f"bne {seen}, 0, {label}")
            thread.touch(writes=at == 0 or None)
            thread.add(f"{label}:")
        for thread in self.threads[2:]:
            thread.meddle(f"f{self.random.randrange(2)}")

    def text(self, name):
        columns = [[f"P{it.number}@{it.place}", *it.lines] for it in self.threads]
        widths = [max(map(len, it)) for it in columns]
        rows = zip_longest(*columns, fillvalue="")
        table = "".join(f"{' | '.join(map(str.ljust, row, widths))} ;\n" for row in rows)
        return f"PTX {name}\n{{ }}\n{table}"
