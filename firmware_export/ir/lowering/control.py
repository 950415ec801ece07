"""Resource variables, and the operators that call subgraphs. Those are lowered in place, a WHILE once for each turn."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from firmware_export.ir.formulas import A, B, C, select
from firmware_export.ir.lowering.site import Site, require
from firmware_export.ir.network import Value, Variable

Run = Callable[[Site, int, Sequence[Value]], list[Value]]  # lowers the subgraph of that number, and gives its outputs


def _handle(site: Site) -> None:
    site.builder.handles[site.operator.outputs[0]] = site.option("container") or "", site.option("shared_name")


def _named_variable(site: Site) -> Hashable:
    require(site.operator.inputs[0] in site.builder.handles, "a variable that no VAR_HANDLE in its graph names")
    return site.builder.handles[site.operator.inputs[0]]


def _read(site: Site) -> None:
    name, construction, target = _named_variable(site), site.builder.construction, site.output
    if name in construction.assigned:
        return site.give(construction.assigned[name])
    if name not in construction.variables:
        initial = construction.first_values.get(name, np.full(target.shape, target.zero_point, target.dtype))
        require(initial.dtype == target.dtype, "a first value of another type")
        value = replace(target)
        construction.variables[name] = Variable(value, value, initial.reshape(target.shape))
    return site.give(construction.variables[name].update)


def _assign(site: Site) -> None:
    name, construction, value = _named_variable(site), site.builder.construction, site.input(1)
    if variable := construction.variables.get(name):
        require((value.size, value.dtype) == (variable.value.size, variable.value.dtype), "another size or type")
        variable.update = value
    else:
        construction.assigned[name] = value


def _call_once(site: Site, run: Run) -> None:
    construction = site.builder.construction
    require(not construction.variables and not construction.assigned, "variables that are used before it")
    run(site, site.option("init_subgraph_index"), [])
    for name, value in construction.assigned.items():
        require(value.data is not None, "first values that are computed at run time")
        construction.first_values[name] = np.asarray(value.data)
    construction.assigned.clear()


def _give_all(site: Site, values: Sequence[Value]) -> None:
    require(len(values) == len(site.operator.outputs), "a subgraph with another number of outputs")
    for position, value in enumerate(values):
        site.give(value, position)


def _if(site: Site, run: Run) -> None:
    condition, *inputs = map(site.input, range(len(site.operator.inputs)))
    branches = [site.option(f"{branch}_subgraph_index") for branch in ("then", "else")]
    if condition.data is not None:
        return _give_all(site, run(site, branches[not condition.data.item()], inputs))
    construction = site.builder.construction

    def state() -> list[Value]:
        return [*construction.assigned.values(), *(variable.update for variable in construction.variables.values())]

    before = state()
    results = zip(*(run(site, branch, inputs) for branch in branches), strict=True)
    pairs, condition = list(results), site.reshaped(condition, ())
    require(state() == before, "branches that change variables, and a condition that is computed at run time")
    return _give_all(site, [site.mapped(select(A, B, C), [condition, *pair], pair[0].dtype) for pair in pairs])


def _while(site: Site, run: Run) -> None:
    values = list(map(site.input, range(len(site.operator.inputs))))
    while True:
        (condition,) = run(site, site.option("cond_subgraph_index"), values)
        require(condition.data is not None, "a number of turns that depends on the input")
        if not np.asarray(condition.data).item():
            return _give_all(site, values)
        values = run(site, site.option("body_subgraph_index"), values)


OPERATORS = {"VAR_HANDLE": _handle, "READ_VARIABLE": _read, "ASSIGN_VARIABLE": _assign}
SUBGRAPH_OPERATORS = {"CALL_ONCE": _call_once, "IF": _if, "WHILE": _while}
