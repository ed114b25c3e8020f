"""Results as they go into a file: with every path shortened."""

import functools
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from qconform.base.privacy import public_path, public_text
from qconform.results.records import Plan, Result, Results, TargetInfo


def published(results: Results) -> Results:
    text = functools.cache(public_text)

    def shortened(r: Result) -> Result:
        changed = {name: text(old) for name in ("message", "stderr", "api") if text(old := getattr(r, name)) != old}
        if not (changed or r.spec or r.command or r.unchecked):
            return r
        unchecked = {name: text(reason) for name, reason in r.unchecked.items()}
        return replace(
            r, **changed, spec=r.spec and word(r.spec), command=list(map(word, r.command)), unchecked=unchecked
        )

    word = functools.cache(_public_word)
    return replace(
        results,
        reasons=list(map(text, results.reasons)),
        problems=list(map(text, results.problems)),
        targets={name: published_info(info) for name, info in results.targets.items()},
        models=[
            replace(
                m,
                model=word(m.model),
                float_model=word(m.float_model),
                command=_words(m.command),
                inputs=text(m.inputs),
            )
            for m in results.models
        ],
        plans=list(map(published_plan, results.plans)),
        results=list(map(shortened, results.results)),
    )


def published_plan(plan: Plan) -> Plan:
    return replace(plan, specs=_words(plan.specs), named_targets=_words(plan.named_targets))


def published_info(info: TargetInfo) -> TargetInfo:
    return replace(
        info,
        adapter=public_path(info.adapter),
        options=_words(info.options),
        details={name: public_text(value) for name, value in info.details.items()},
        environment_variables={name: public_text(value) for name, value in info.environment_variables.items()},
        missing=public_text(info.missing),
    )


def _words(words: Iterable[str]) -> list[str]:
    return list(map(_public_word, words))


def _public_word(word: str) -> str:
    """An argument of a command, which may be FILE or NAME=FILE."""
    name, mark, path = word.partition("=")
    return name + mark + public_path(path) if mark and not Path(word).is_file() else public_path(word)
