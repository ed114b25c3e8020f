"""Running one case on the target that a user comes from, and on the one that they go to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from qconform.base.errors import UserError
from qconform.port.gap import Gap
from qconform.results.records import BROKE, Result
from qconform.results.reply import Reply
from qconform.run.session import Session
from qconform.spec.case import Prepared
from qconform.targets.manifest import Target


@dataclass
class Pairing:
    """One case on both sides. Side 0 is the source, and side 1 the destination."""

    session: Session
    prepared: Prepared
    targets: tuple[Target, Target]
    replies: tuple[Reply, Reply]

    @classmethod
    def on(cls, session: Session, prepared: Prepared, targets: tuple[Target, Target]) -> "Pairing":
        first, second = (session.execute(prepared, target) for target in targets)
        return cls(session, prepared, targets, (first, second))

    def again(self, prepared: Prepared) -> "Pairing":
        """Other arguments on the same two targets."""
        return self.on(self.session, prepared, self.targets)

    @property
    def ran(self) -> bool:
        return all(reply.status == "ok" for reply in self.replies)

    @cached_property
    def gap(self) -> Gap:
        return Gap.between(self.prepared, *self.replies) if self.ran else Gap()

    @cached_property
    def results(self) -> list[Result]:
        answers = zip(self.targets, self.replies, strict=True)
        return [self.session.assess(self.prepared, target, reply, whole=False) for target, reply in answers]

    def causes(self, side: int) -> set[str]:
        """Why the outputs differ: the causes that this side has and the other lacks."""
        if not self.gap.moved:
            return set()
        own, other = (_causes(self.results[index]) for index in (side, 1 - side))
        return own - other


def _causes(result: Result) -> set[str]:
    return set(result.explanation) or ({"unexplained"} if result.verdict == "deviates" else set())


class Sides:
    """Each side is one target or a framework's variants, of which the first that can run a case answers it."""

    def __init__(self, session: Session, sources: Sequence[Target], destinations: Sequence[Target]) -> None:
        self.session = session
        self.targets = sources, destinations
        for side in self.targets:
            if missing := session.info(side[0].framework).missing:
                raise UserError(missing)

    def answer(self, prepared: Prepared, side: int) -> tuple[Target, Reply]:
        """Where no variant runs the case, the refusal is that of one that has the op."""
        refusals = []
        for target in self.targets[side]:
            reply = self.session.execute(prepared, target)
            if reply.status == "ok" or reply.status in BROKE:
                return target, reply
            refusals.append((target, reply))
        return min(refusals, key=lambda refusal: refusal[1].lacked)

    def pair(self, prepared: Prepared) -> Pairing | None:
        """None if the source cannot run the case, so that there is nothing to move."""
        source, first = self.answer(prepared, 0)
        if first.status != "ok":
            return None
        destination, second = self.answer(prepared, 1)
        return Pairing(self.session, prepared, (source, destination), (first, second))
