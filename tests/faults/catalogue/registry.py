"""The list of faults. Decorating a class with `@fault` is all that it takes to join it."""

import re
from dataclasses import dataclass

from faults.plain import implementation


@dataclass(frozen=True)
class Faulty:
    """One fault in one op."""

    change: type
    op: str
    #: The convention that this fault is, if any. Every finding must then get this name.
    named: str
    #: Conventions that say truly what happens on some of the cases. No other name may be given.
    partly: frozenset

    @property
    def fault(self):
        return re.sub(r"(?<=.)([A-Z]|(?<!\d|t)\d)", r"-\1", self.change.__name__).lower()

    @property
    def implementation(self):
        return implementation(self.op, self.change)

    def __str__(self):
        return f"{self.op}/{self.fault}"


CATALOGUE = []


def fault(*ops, named="", partly=""):
    """Put the class's methods in place of the plain ones, in each of these ops."""

    def register(change):
        CATALOGUE.extend(Faulty(change, op, named, frozenset(partly.split())) for op in ops)
        return change

    return register
