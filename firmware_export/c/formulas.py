"""Formulas as C. An operation that C has no sign for is the function of that name in kernels/portable/arithmetic.c."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from firmware_export.ir.formulas import CONVERSIONS, Formula, Operand, parts, result_types
from firmware_export.ir.network import C_TYPES

_SIGNS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "shift_right": ">>"},
    **{"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"logical_and": "&&", "logical_or": "||"},
}
_FORMS = {
    **{operation: f"({{}} {sign} {{}})" for operation, sign in _SIGNS.items()},
    **{name: f"({C_TYPES[name]}){{}}" for name in CONVERSIONS},
    **{"negate": "(- {})", "select": "({} ? {} : {})", "look_up": "{}[{}]"},
}


def write_formula(
    formula: Formula,
    operands: Sequence[str],
    constant: Callable[[float | np.ndarray], str],
    types: Sequence[np.dtype] | None = None,
) -> tuple[list[str], str]:
    """Declarations and an expression. Given the operands' `types`, each part that is used twice is declared."""
    uses = Counter(term for part in parts(formula) for term in part.terms if isinstance(term, Formula))
    declared = {} if types is None else result_types(formula, types)
    declarations: list[str] = []
    texts: dict[Formula, str] = {}
    for part in parts(formula):
        if isinstance(part, Operand):
            texts[part] = operands[part.position]
            continue
        terms = [texts[term] if isinstance(term, Formula) else constant(term) for term in part.terms]
        form = _FORMS.get(part.operation)
        texts[part] = form.format(*terms) if form else f"{part.operation}({', '.join(terms)})"
        if uses[part] > 1 and part in declared:
            name = f"part{len(declarations)}"
            declarations.append(f"const {C_TYPES[declared[part]]} {name} = {texts[part]};")
            texts[part] = name
    return declarations, texts[formula]
