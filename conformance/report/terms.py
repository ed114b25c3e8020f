"""Our words, as a report explains them where they stand."""

from qconform.report.findings import Kind, Tier
from qconform.report.tables import Grade
from qconform.results.records import Verdict

VERDICTS: dict[Verdict, str] = {
    "exact": "Every output equals the ground truth, which is what the op's definition gives.",
    "close": "Float outputs differ, by no more than correct float arithmetic can.",
    "convention": "Outputs differ, and a legitimate way to compute the op gives exactly these.",
    "deviates": "Outputs differ, through a fault or for a reason that was not found.",
    "unsupported": "The framework, or our adapter for it, does not have this case. Nothing was compared.",
    "error": "The framework raised an exception.",
    "crash": "The framework's process died.",
    "timeout": "The framework did not answer in time.",
    "not_run": "A package or a device was missing, or there was nothing to compare.",
}
SCOREBOARD = (
    "The shares are of the cases that were compared. A case counts once, with the worst result of any variant. "
    "The most exact cases come first, so supporting little does not lead."
)
GRADES: dict[Grade, str] = {
    "exact": "equal to the ground truth, or as close as float arithmetic allows",
    "convention": "different, by a legitimate way to compute the op",
    "allowed": "can harm a model, but the framework's docs say so, or promise nothing",
    "unexplained": "different, and the arithmetic was not found",
    "faulty": "wrong through a named fault, or the framework raised, crashed or hung",
}
KINDS: dict[Kind, str] = {
    "lost": "Cases that the baseline compared were not compared in this run.",
    "fault": "The arithmetic is known, and its results are wrong.",
    "unexplained": "Outputs differ from the ground truth, and no arithmetic was found that gives them.",
    "failure": "The framework raised an exception, crashed or hung.",
    "unspecified": "It gives wrong results, and the framework's docs promise nothing either way.",
    "documented": "It can harm a model, but the framework's docs or the standard say so or allow it.",
    "convention": "A legitimate way to compute the op, whose results differ from the ground truth.",
}
#: A title, and a sentence to follow it.
TIERS: dict[Tier, tuple[str, str]] = {
    "new": ("New", "No list of known deviations accepts these, so they fail the run."),
    "ordinary": ("Ordinary data meets these", "They show on random data in the usual range, as a model has it."),
    "particular": (
        "These need particular settings or values",
        "They showed only on cases built to find them.",
    ),
    "extreme": ("These need extreme input", "They showed only on huge, tiny, empty or non-finite tensors and scales."),
}
WORDS = {
    "target": "A framework, or one engine or API of it, written framework/variant.",
    "step": "The distance between two neighbouring codes. Rounding another way costs one step.",
    "within rounding": "Correct arithmetic in another order or precision could give these outputs.",
    "probe": "A case that is built to tell one arithmetic from another.",
    "dialect": "All the ways in which one target departs from an op's definition. Probes establish it.",
    "not native": "The framework has no such op, so our adapter built it from the framework's other ops.",
    "partly checked": "The framework does not give some of the op's outputs.",
    "known": "A list of known deviations accepts it, so it does not fail the run.",
    "new": "No list of known deviations accepts it.",
}
