"""Print the tables of docs/faults.md: `python -m faults.score`, in the folder tests/."""

from collections import defaultdict

import onnx

from faults.catalogue import CATALOGUE
from faults.judging import InProcess, prepared_cases
from faults.node_cases import OPERATORS, expressible, node_cases, passes
from qconform.reference.core.registry import OPS


def caught(faulty, cases):
    return any(InProcess(faulty.implementation).findings(cases))


def table(heads, rows, texts):
    """The first `texts` columns hold text, and the others add up to a last row."""
    totals = ["**all**", *[""] * (texts - 1), *map(sum, list(zip(*rows, strict=True))[texts:])]
    lines = (heads, ["---"] * len(heads), *rows, totals)
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def own_score():
    topics = defaultdict(list)
    for faulty in CATALOGUE:
        topics[OPS[faulty.op].topic].append(faulty)
    rows = [
        [
            ", ".join(f"`{op}`" for op in sorted({faulty.op for faulty in faults})),
            len(faults),
            sum(caught(faulty, prepared_cases(faulty.op)) for faulty in faults),
        ]
        for faults in topics.values()
    ]
    return table(["ops", "faulty implementations", "caught"], rows, 1)


def beside_onnx():
    rows = []
    for op, operators in OPERATORS.items():
        if failed := [case.name for case in node_cases(op) if not passes(case, op)]:
            raise SystemExit(f"the plain {op} fails {', '.join(failed)}, so a catch there would prove nothing")
        shared = list(filter(expressible, prepared_cases(op)))
        faults = [faulty for faulty in CATALOGUE if faulty.op == op]
        theirs = [faulty for faulty in faults if not all(passes(case, op, faulty.change) for case in node_cases(op))]
        applying = [faulty for faulty in faults if faulty in theirs or caught(faulty, shared)]
        ours = [faulty for faulty in applying if caught(faulty, prepared_cases(op))]
        cases = f"{len(node_cases(op))} of {' and '.join(operators)}"
        rows.append([f"`{op}`", cases, len(applying), len(theirs), len(ours)])
    return table(["op", "ONNX's cases", "faults that apply", "ONNX catches", "qconform catches"], rows, 2)


if __name__ == "__main__":
    print(f"{len({faulty.change for faulty in CATALOGUE})} faults; onnx {onnx.__version__}")
    print(own_score(), beside_onnx(), sep="\n\n")
