"""The two tables of the Deep Segment Model paper, redone on ESC-10. Writes reports/dsm_esc10.md."""

from collections import Counter
from functools import partial
from pathlib import Path

from esc10_runs import CREDIT, ESC10, FOLDS, fold_folder, train_folds
from reporting import hardware, markdown_table, write_report
from segment_runs import TABLE_1, TABLE_2, derive_variants, paper_table, segment_gains

from lowasc.audit import audit
from lowasc.data import load_dataset
from lowasc.system_format import read_description

WIDTH, EPOCHS = 12, 100


def folders(name: str) -> list[Path]:
    return [fold_folder(name, fold) for fold in FOLDS]


def main() -> None:
    for fold in FOLDS:
        train_folds("fcnn", folds=[fold], model=f"fcnn:width={WIDTH}", epochs=EPOCHS)
        derive_variants(load_dataset(ESC10), fold, partial(fold_folder, fold=fold))
    train_folds("asm", model="asm")
    members = [read_description(fold_folder("dsm", fold)).members[0] for fold in FOLDS]
    groupings = Counter("; ".join(sorted(set(member.model.options["groups"]))) for member in members)
    components = [member.model.options["components"] for member in members]
    _, bands, frames = members[0].front_end.shape
    parameters = audit(fold_folder("fcnn", 1)).parameters
    write_report(
        "dsm_esc10",
        f"""
# The Deep Segment Model's two tables on ESC-10

Made by `python scripts/dsm_esc10.py` on {hardware()}. {CREDIT}

Each figure is the mean and standard deviation over the five official test folds, from one run (seed 0) a fold. A fifth
of each fold's training clips is held out by source recording, and sets the temperatures. Settings were chosen on those
validation clips alone, and only this recipe was scored on the test folds; but one fold's validation clips are another's
test clips. The paper's figures are on DCASE 2021 Task 1B's audio: another task, with 8,648 training clips to our 258.

**The network is cut down to suit two cores:** width {WIDTH} ({parameters:,} parameters), mono, {bands} bands x {frames}
frames without deltas, {EPOCHS} epochs of the default training recipe. Each fold trains one FCNN, which all its variants
share. The largest unit has frames for {min(components)} to {max(components)} Gaussians, not 60. The ASM runs on MFCCs
with deltas. The two fusions are `lowasc fuse --keep-all` of `dsm` and `fcnn`.

## Table 1: the systems

{paper_table(TABLE_1, folders)}

## Table 2: the levels of features

The first row chooses among three groups, and the others among ten classes.

{paper_table(TABLE_2, folders)}

The groups were derived from confusions within each fold's training clips:

{markdown_table(("Groups", "Folds"), groupings.most_common())}

## Does the DSM help here?

{segment_gains(folders)}
""",
    )


if __name__ == "__main__":
    main()
