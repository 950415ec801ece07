"""`fuse`: from tables or systems to the best ensemble that the rules allow."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from lowasc.combine import Combination, Method
from lowasc.data import Clip, Dataset, load_dataset
from lowasc.data.evaluation import Labels, evaluate
from lowasc.errors import CheckError, InputError, listed
from lowasc.fusion.candidates import Outputs, Reading, align, is_table, named
from lowasc.fusion.caution import errors_needed
from lowasc.fusion.result import Ensemble, Figures, FusionResult, SearchGain
from lowasc.fusion.search import Budget, Strategy
from lowasc.fusion.selection import MAX_MEMBERS, Choice, fused, select
from lowasc.fusion.sizes import Size, Sizes, audited_size, sizes_of
from lowasc.io.classes import read_classes
from lowasc.io.outputs import check_output_folder, output_folder
from lowasc.metrics import macro_accuracy, macro_log_loss
from lowasc.predictions import Predictions, Values
from lowasc.progress import note
from lowasc.rules import DEFAULT_RULES, Objective, Rules, rules_named

if TYPE_CHECKING:
    from lowasc.fusion.candidates import Entrant, Entrants
    from lowasc.options import Precision
    from lowasc.system import System

FUSED_TABLE = "validation.output.csv"  # the name that a system gives its own table of these clips


def fuse(
    sources: "Entrants",
    *,
    labels: Labels | None = None,
    method: Method = "mean",
    objective: Objective | None = None,
    rules: str | Rules | None = None,
    sizes: Sizes | None = None,
    precision: "Precision | None" = None,
    keep_all: bool = False,
    max_members: int = MAX_MEMBERS,
    search: Strategy = "auto",
    gamma: float = 1.5,
    classes: str | Path | Sequence[str] | None = None,
    values: Values = "probabilities",
    by_order: bool = False,
    output: str | Path | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
) -> FusionResult:
    """Choose the subset of `sources` to fuse, with its members' summed size and MACs within the rules.

    Args:
        sources: Output tables, .npy arrays or systems, as paths or objects; a mapping names them. Members keep this
            order, and the first has a place of its own in the method "entropy".
        labels: The clips to select on. For systems, the default is the validation clips that all of them share.
        objective: By default what the rules' year ranks by, or else log loss.
        rules: A year's name, `Rules`, or "none". By default dcase2021 where sizes are known, and else none.
        sizes: The tables' sizes: a file that lists them, or a mapping from their names to bytes or `Size`.
        precision: In which systems are sized, and their ensemble ships. By default the widest of their own.
        keep_all: Fuse every source instead of choosing.
        search: "auto" tries every subset where that takes a few seconds, and else goes on with a beam.
        gamma: The exponent of the method "entropy".
        classes, values, by_order: How tables are read, as in `evaluate`.
        output: A folder for the result. If every source is a system, the folder is a system too.
        label_column, group_column, split_column: Of `labels`, as in `load_dataset`.
    """
    combination = Combination(method, gamma=gamma)
    limits = rules_named(rules or DEFAULT_RULES)
    objective = objective or limits.ranked_by
    _check_choices(objective=(objective, Objective), search=(search, Strategy), values=(values, Values))
    if max_members < 1:
        raise InputError(f"an ensemble needs at least one member, not {max_members}")
    candidates = named(sources)
    names = list(candidates)
    if output is not None:
        check_output_folder(Path(output), kind="fusion", inputs=[*candidates.values(), labels, sizes, classes])
    systems = _open_systems(candidates, limits, precision)
    charges = _charges(names, systems, sizes, limits, required=rules is not None)
    budget = charges and _budget(names, charges, limits, keep_all=keep_all)
    if isinstance(labels, str | Path):
        columns = {"label_column": label_column, "group_column": group_column, "split_column": split_column}
        labels = load_dataset(labels, locate=bool(systems), **columns)
    outputs = _outputs(candidates, systems, labels, (read_classes(classes), values, by_order))
    selection = select(
        outputs.probabilities,
        outputs.targets,
        combination=combination,
        objective=objective,
        budget=budget or None,
        groups=[clip.group or clip.name for clip in outputs.clips],
        max_members=max_members,
        strategy=search,
        keep_all=keep_all,
        calibrated=_calibrated_on(outputs.clips, names, systems),
    )
    best = selection.chosen
    probabilities = fused([outputs.probabilities[index] for index in best.members], best.combination)
    table = Predictions(tuple(clip.name for clip in outputs.clips), outputs.classes, probabilities)
    system, test = None, None
    if len(systems) == len(names):
        from lowasc.fusion.systems import assemble

        system = assemble([systems[names[index]] for index in best.members], best.combination, outputs.clips, table)
        if "test" in system.tables:
            scores = evaluate(system.tables["test"], system.clips["test"])
            test = Figures(accuracy=scores.accuracy, log_loss=scores.log_loss)

    def described(choices: Sequence[Choice]) -> tuple[Ensemble, ...]:
        return tuple(Ensemble(**_fields(choice, names, charges)) for choice in choices)

    # The search works in float32, and the figures that people quote should be exactly those of `evaluate`.
    exact = macro_log_loss(probabilities, outputs.targets), macro_accuracy(probabilities, outputs.targets)
    limited = bool(charges) and (limits.limit_bytes or limits.limit_macs)
    kind: Literal["exact", "beam", "none"] = "none" if keep_all else "exact" if selection.exact else "beam"
    accuracy, log_loss, gain = selection.held_out_accuracy, selection.held_out_log_loss, selection.gain
    searched, plain = described([selection.best, selection.plain])
    needed = errors_needed(len(names)) * gain.standard_error
    search_gain = SearchGain(
        best=searched, plain=plain, gain=gain.value, standard_error=gain.standard_error, needed=needed
    )
    result = FusionResult(
        **_fields(Choice(best.members, best.combination, *exact), names, charges),
        classes=outputs.classes,
        objective=objective,
        clips=len(outputs.clips),
        cross_validated=Figures(accuracy=accuracy.value, log_loss=log_loss.value),
        standard_error=Figures(accuracy=accuracy.standard_error, log_loss=log_loss.standard_error),
        search_gain=None if keep_all else search_gain,
        folds=selection.folds,
        test=test,
        rules=limits.name if limited else None,
        limit_bytes=limits.limit_bytes if limited else None,
        limit_macs=limits.limit_macs if limited else None,
        search=kind,
        exact_up_to=0 if keep_all else selection.exact_up_to,
        subsets_scored=selection.subsets_scored,
        candidates=described(selection.singles),
        by_size=described(selection.by_size),
        front=described(selection.front),
    )
    if output is not None:
        with output_folder(Path(output), kind="fusion") as folder:
            result.write_into(folder)
            if system:
                system.write_into(folder)
            else:
                table.write(folder / FUSED_TABLE)
    return result


def _check_choices(**options: tuple[str, Any]) -> None:
    for option, (value, kind) in options.items():
        if value not in get_args(kind):
            raise InputError(f"{option} cannot be {value!r}; choose from {', '.join(get_args(kind))}")


def _open_systems(
    candidates: "Mapping[str, Entrant]", rules: Rules, precision: "Precision | None"
) -> "dict[str, System]":
    sources = {name: source for name, source in candidates.items() if not is_table(source)}
    if not sources:
        return {}
    from lowasc.fusion.systems import check_members, open_systems

    systems = open_systems(sources, rules, precision)
    if len(systems) == len(candidates):
        check_members(systems)
    return systems


def _charges(
    names: Sequence[str], systems: "Mapping[str, System]", sizes: Sizes | None, rules: Rules, *, required: bool
) -> list[Size]:
    """Each candidate's size, or none at all where some are unknown and no budget was asked for."""
    tables = [name for name in names if name not in systems]
    if tables and sizes is None:
        if (rules.limit_bytes or rules.limit_macs) and (required or systems):
            raise InputError(f"a budget needs the size of {listed(tables, limit=3)}; give --sizes, or --rules none")
        if not required:
            note("note: no budget applies, since the tables' sizes are unknown; give them with --sizes")
        return []
    known = dict(zip(tables, sizes_of(tables, sizes, rules), strict=True)) if tables and sizes is not None else {}
    known |= {name: audited_size(system, rules, name) for name, system in systems.items()}
    return [known[name] for name in names]


def _budget(names: Sequence[str], charges: Sequence[Size], rules: Rules, *, keep_all: bool) -> Budget:
    if rules.limit_flash_bytes:
        raise InputError("fuse limits size and MACs; check the flash of its result with `lowasc audit`")
    unknown = [name for name, size in zip(names, charges, strict=True) if size.macs is None]
    if rules.limit_macs and unknown:
        raise InputError(f"{rules.name} limits MACs, and those of {listed(unknown)} are unknown; add a column `macs`")
    costs = np.array([(size.size_bytes, size.macs or 0) for size in charges], np.float64)
    limits = np.array([rules.limit_bytes or np.inf, rules.limit_macs or np.inf])
    allowed = " and ".join(
        f"{limit:,.0f} {unit}" for limit, unit in zip(limits, ("B", "MACs"), strict=True) if limit < np.inf
    )
    if keep_all and (costs.sum(axis=0) > limits).any():
        size, macs = costs.sum(axis=0)
        raise CheckError(
            f"together the systems take {size:,.0f} B{f' and {macs:,.0f} MACs' if macs else ''}, and {rules.name} "
            f"allows {allowed}; leave out --keep-all, or give --rules none"
        )
    over = [name for name, cost in zip(names, costs, strict=True) if (cost > limits).any()]
    if len(over) == len(names):
        raise CheckError(f"no system fits by itself in the {allowed} of {rules.name}")
    if over:
        note(f"note: over the {allowed} of {rules.name} by itself, and left out: {listed(over)}")
    return Budget(costs, limits)


def _outputs(
    candidates: "Mapping[str, Entrant]",
    systems: "Mapping[str, System]",
    labels: Dataset | Sequence[Clip] | None,
    options: tuple[Sequence[str] | None, Values, bool],
) -> Outputs:
    clips: Sequence[Clip] = ()
    if labels is not None:
        clips = labels.clips if isinstance(labels, Dataset) else labels
    elif not systems:
        raise InputError("tables need --labels, the list of the clips to select on")
    tables: dict[str, Any] = dict(candidates)
    if systems:
        from lowasc.fusion.systems import shared_validation_clips, unseen_outputs

        clips = clips or shared_validation_clips(systems)
        tables |= {name: unseen_outputs(name, system, clips) for name, system in systems.items()}
    order = None if labels is None else [clip.name for clip in clips]
    return align(list(tables.values()), clips, Reading(order, *options))


def _calibrated_on(clips: Sequence[Clip], names: Sequence[str], systems: "Mapping[str, System]") -> set[int]:
    """The places of the systems whose temperature was set on some of `clips`."""
    selected = {clip.name for clip in clips}
    return {
        names.index(name)
        for name, system in systems.items()
        if any(clip.name in selected for clip in system.clips.get("validation", ()))
    }


def _fields(choice: Choice, names: Sequence[str], charges: Sequence[Size]) -> dict[str, Any]:
    sizes = [charges[index] for index in choice.members] if charges else []
    macs = [size.macs for size in sizes if size.macs is not None]
    return {
        "members": tuple(names[index] for index in choice.members),
        "combination": choice.combination,
        "accuracy": choice.accuracy,
        "log_loss": choice.log_loss,
        "size_bytes": sum(size.size_bytes for size in sizes) if sizes else None,
        "macs": sum(macs) if len(macs) == len(choice.members) else None,
    }
