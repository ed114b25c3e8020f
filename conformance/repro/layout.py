"""Breaking a long statement into lines."""

import ast
import io
import tokenize

WIDTH = 116


def wrapped(statement: str, indent: str = "") -> str:
    """Break after commas within brackets, at the outermost that leaves the line at least half full.

    >>> print(wrapped(f"y = f({'a' * 70}, g({'b' * 30}, {'c' * 30}))").replace("a" * 70, "a"))
    y = f(a,
        g(bbbbbbbbbbbbbbbbbbbbbbbbbbbbbb, cccccccccccccccccccccccccccccc))
    """
    text = ast.unparse(ast.parse(statement))
    commas, depth = [], 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
        if token.string == "," and depth:
            commas.append((token.end[1], depth))
    lines: list[str] = []
    start, margin = 0, indent
    while len(margin) + len(text) - start > WIDTH and (ahead := [comma for comma in commas if comma[0] > start]):
        fitting = [comma for comma in ahead if len(margin) + comma[0] - start <= WIDTH] or ahead[:1]
        late = [comma for comma in fitting if comma[0] - start > WIDTH // 2] or fitting
        end, _ = min(late, key=lambda comma: (comma[1], -comma[0]))
        lines.append(margin + text[start:end].lstrip())
        start, margin = end, indent + "    "
    return "\n".join([*lines, margin + text[start:].lstrip()])
