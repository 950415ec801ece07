"""What can be checked of a submission before any model is opened, or even trained."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lowasc.data import Clip, find_clips, load_dataset
from lowasc.errors import InputError, listed
from lowasc.rules import DEFAULT_RULES, Rules, rules_named
from lowasc.submission.about import About, read_about
from lowasc.submission.entries import Model, models_of
from lowasc.submission.forms import GENERAL_MODEL, Form, form_of
from lowasc.submission.table_checks import base_names, expected_names

if TYPE_CHECKING:
    from lowasc.submission.entries import Entry


class Request(NamedTuple):
    systems: list[dict[str, Model]]
    about: About | None
    evaluation_clips: Sequence[Clip]
    development_clips: Sequence[Clip] | None


def check_submission(
    *entries: "Entry",
    rules: str | Rules = DEFAULT_RULES,
    about: str | Path | About | None = None,
    evaluation: str | Path | None = None,
    development: str | Path | None = None,
    report: str | Path | None = None,
) -> None:
    """Raise the InputError that `submit` would for these arguments. The entries need not exist yet."""
    form = form_of(rules_named(rules))
    read_request(
        entries,
        form,
        zipped=not form.model_a_device,
        about=about,
        evaluation=evaluation,
        development=development,
        report=report,
    )


def read_request(
    entries: "Sequence[Entry]",
    form: Form,
    *,
    zipped: bool,
    about: str | Path | About | None,
    evaluation: str | Path | None,
    development: str | Path | None,
    report: str | Path | None,
    columns: Mapping[str, Any] | None = None,
) -> Request:
    systems = models_of(entries, form) if zipped else models_of(entries, form, most=1)
    about = about if about is None or isinstance(about, About) else read_about(about)
    if zipped:
        _check_about(about, form, len(systems))
    if development is None and any(m.development_table is not None for system in systems for m in system.values()):
        raise InputError("a development table needs --development, the list of its clips' labels")
    if report is not None and not zipped:
        raise InputError("--report goes into a zip; give -o entry.zip")
    if report is not None and not (Path(report).is_file() and Path(report).suffix.lower() == ".pdf"):
        raise InputError(f"{report}: the report must be a PDF file")
    clips = _evaluation_clips(evaluation, form, systems)
    if form.model_a_device and set().union(*systems) != {GENERAL_MODEL} and not any(clip.device for clip in clips):
        raise InputError(f"{evaluation}: has no column `device_id`, which models by device need")
    return Request(systems, about, clips, None if development is None else _test_clips(development, columns or {}))


def _check_about(about: About | None, form: Form, systems: int) -> None:
    if about is None:
        raise InputError(f"give --about; `lowasc submit --template about.yaml --rules {form.name}` starts that file")
    if len(about.systems) > systems:
        raise InputError(f"--about describes {len(about.systems)} systems, and {systems} are given")
    for number in range(1, systems + 1):
        if form.energy and about.facts(number).energy_consumption is None:
            raise InputError(f"{form.name} needs `energy_consumption` for system {number}, under `systems` in --about")


def _evaluation_clips(path: str | Path | None, form: Form, systems: Sequence[Mapping[str, Model]]) -> Sequence[Clip]:
    predicting = any(model.table is None for system in systems for model in system.values())
    if path is None:
        if predicting or form.rows is None:
            raise InputError("give --evaluation, the evaluation set's folder or its fold1_test.csv")
        return ()
    listing = Path(path, "evaluation_setup", "fold1_test.csv")
    clips = find_clips(listing if listing.is_file() else path)
    expected = expected_names(form)
    if expected is not None and sorted(base_names([clip.name for clip in clips])) != sorted(expected):
        raise InputError(
            f"{path}: is not the evaluation set of {form.name}, which has the {len(expected):,} clips 0.wav to "
            f"{expected[-1]}; it has {len(clips):,}: {listed([clip.name for clip in clips], limit=2)}"
        )
    return clips


def _test_clips(path: str | Path, columns: Mapping[str, Any]) -> Sequence[Clip]:
    clips = load_dataset(path, **columns).clips
    test = [clip for clip in clips if clip.split == "test" and clip.label]
    if not test and (Path(path).is_dir() or any(clip.split for clip in clips)):
        raise InputError(f"{path}: has no labelled test split; give the list of the development test clips")
    return test or clips
