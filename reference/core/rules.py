"""Steps, conventions and rules: how one definition of an op yields every known way to compute it.

An op is written in terms of *steps*. Each step has a standard form and any number of *conventions*, named
departures from it. *Rules* choose at most one convention a step.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

Form = TypeVar("Form", bound=Callable[..., Any])
Elsewhere = TypeVar("Elsewhere", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Convention:
    """One named departure from the standard form of a step."""

    name: str
    step: Step[Any]
    form: Callable[..., Any]
    description: str
    fault: bool
    #: It is another definition of the op. Any other legitimate convention is a rounding or a guard, and a fault on a
    #: case whose outputs it moves further than rounding can.
    redefines: bool
    advice: str
    #: Conventions that are never tried with this one, because the pair only restates another pair.
    excludes: tuple[str, ...]


class _Conventions(Mapping[str, Convention]):
    """Every convention by name. The points of a family are too many to list, but can be looked up like any other."""

    def __init__(self) -> None:
        self.listed: dict[str, Convention] = {}
        #: Each gives the point of its family that has this name, if there is one.
        self.families: list[Callable[[str], Convention | None]] = []

    def __getitem__(self, name: str) -> Convention:
        found = self.listed.get(name) or next(filter(None, (family(name) for family in self.families)), None)
        if found is None:
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self.listed)

    def __len__(self) -> int:
        return len(self.listed)


CONVENTIONS = _Conventions()


class Step(Generic[Form]):
    """A piece of arithmetic on which implementations differ. Decorates its standard form."""

    def __init__(self, standard: Form) -> None:
        self.name = standard.__name__
        self.standard = standard
        self.conventions: list[Convention] = []
        #: Those that only the inference tries, once the others have failed: plain bugs, and the points of families.
        self.rare: list[Convention] = []

    def convention(
        self,
        name: str,
        *,
        fault: bool = False,
        redefines: bool = False,
        advice: str = "",
        description: str = "",
        excludes: tuple[str, ...] = (),
        rare: bool = False,
    ) -> Callable[[Form], Form]:
        """Register the decorated function as another form of this step. Its docstring describes it."""

        def register(form: Form) -> Form:
            if name in CONVENTIONS:
                raise ValueError(f"two conventions are named {name}")
            text = " ".join((description or inspect.getdoc(form) or "").split())
            CONVENTIONS.listed[name] = Convention(name, self, form, text, fault, redefines, advice, excludes)
            (self.rare if rare else self.conventions).append(CONVENTIONS[name])
            return form

        return register

    def family(self, points: Mapping[str, tuple[str, Form]], advice: str) -> None:
        """Register faults that differ only in their numbers: by name, each one's description and form."""
        named = {
            name: Convention(name, self, form, text, True, False, advice, ()) for name, (text, form) in points.items()
        }
        self.rare += named.values()
        CONVENTIONS.families.append(named.get)

    def effect(self, standard: Elsewhere) -> Effect[Elsewhere]:
        return Effect(self, standard)


class Effect(Generic[Form]):
    """Another place at which some conventions of a step show. Decorates what is right there."""

    def __init__(self, step: Step[Any], standard: Form) -> None:
        self._step, self._standard = step, standard
        self._forms: dict[Callable[..., Any], Form] = {}

    def of(self, *names: str) -> Callable[[Form], Form]:
        """Register the decorated function as what these conventions do here."""

        def register(form: Form) -> Form:
            self._forms |= {CONVENTIONS[name].form: form for name in names}
            return form

        return register

    def under(self, rules: Rules) -> Form:
        return self._forms.get(rules[self._step], self._standard)


class Rules:
    """A choice of conventions. `rules[step]` is the form of that step to call."""

    def __init__(self, conventions: Iterable[Convention] = ()) -> None:
        self._forms = {convention.step: convention.form for convention in conventions}

    @classmethod
    def named(cls, *names: str) -> Rules:
        return cls(CONVENTIONS[name] for name in names)

    def __getitem__(self, step: Step[Form]) -> Form:
        return cast(Form, self._forms.get(step, step.standard))

    def but(self, step: Step[Form], form: Form) -> Rules:
        """These rules, with another form of one step."""
        return _Changed(self, step, form)

    def only(self, steps: Container[Step[Any]]) -> Rules:
        """These rules for the given steps, and the standard for all others."""
        return _Limited(self, steps)


class _Limited(Rules):
    def __init__(self, rules: Rules, steps: Container[Step[Any]]) -> None:
        self._rules, self._steps = rules, steps

    def __getitem__(self, step: Step[Form]) -> Form:
        return self._rules[step] if step in self._steps else step.standard


class _Changed(Rules):
    def __init__(self, rules: Rules, step: Step[Form], form: Form) -> None:
        self._rules, self._forms = rules, {step: form}

    def __getitem__(self, step: Step[Form]) -> Form:
        return cast(Form, self._forms.get(step) or self._rules[step])


class RecordingRules(Rules):
    """Rules that note which steps an op consults, so that no op has to list its conventions."""

    def __init__(self, conventions: Iterable[Convention] = ()) -> None:
        super().__init__(conventions)
        self.consulted: set[Step[Any]] = set()

    def __getitem__(self, step: Step[Form]) -> Form:
        self.consulted.add(step)
        return super().__getitem__(step)


STANDARD = Rules()
