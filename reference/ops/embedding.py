"""Looking rows up in a quantized table."""

from typing import Literal, get_args

import numpy as np

from qconform.reference.blocks.on_grid import on_grid
from qconform.reference.conventions.codes.lookup import row_codes, row_values
from qconform.reference.core.arguments import one_or_each, require, require_axes, require_choice, require_room
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.formats import CODE_FORMATS
from qconform.reference.tensors.grid import Grid, Scale, ZeroPoint, as_scale, as_zero_point

TableType = Literal["int8", "uint8", "int4", "uint4"]


def _check_type(arguments: Arguments) -> None:
    require_choice("w_dtype", arguments["w_dtype"], get_args(TableType))


@op(inputs={"ids": "int32", "w": lambda arguments: CODE_FORMATS[arguments["w_dtype"]].storage}, complete=_check_type)
def qembedding(
    ids: Array, w: Array, *, w_scale: Scale, w_zero_point: ZeroPoint = 0, w_dtype: TableType = "int8", rules: Rules
) -> Outputs:
    """Take the rows `ids` of a table `w`, and dequantize them. It has one grid, or one a row.

    >>> qembedding(ids=[1, 0], w=[[1, 2], [3, -4]], w_scale=[1.0, 0.5]).tolist()
    [[1.5, -2.0], [1.0, 2.0]]
    """
    lowest, highest = map(int, CODE_FORMATS[w_dtype].limits)
    require_axes("w", w, 2, "[rows, width]")
    require(lowest <= w.min() <= w.max() <= highest, "w", f"has codes outside {w_dtype}; give {lowest} to {highest}")
    require(np.all((ids >= 0) & (ids < len(w))), "ids", f"names a row that w lacks; give 0 to {len(w) - 1}")
    require_room("ids", [*ids.shape, w.shape[1]])

    def per_row(field: str, values: Array) -> Array:
        return np.broadcast_to(one_or_each(field, values, len(w), "row of w"), len(w))[:, None]

    scale = per_row("w_scale", as_scale("w_scale", w_scale))
    zero_point = per_row("w_zero_point", as_zero_point("w_zero_point", w_zero_point, lowest, highest))
    table = Grid(scale, zero_point, lowest, highest)
    values = rules[row_values](rules[row_codes](w, ids, table), ids, table)
    return {"y": on_grid(values, Grid(scale[ids], zero_point[ids], lowest, highest))}
