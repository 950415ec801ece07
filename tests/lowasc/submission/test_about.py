from pathlib import Path

import pytest

from lowasc.errors import InputError
from lowasc.submission import write_template
from lowasc.submission.about import read_about
from tests.lowasc.submission.samples import ABOUT

SECOND_AUTHOR = "  - {lastname: B, firstname: C, email: b@example.org, affiliation: {institute: D}}\ndescription:"


def read(text):
    Path("about.yaml").write_text(text, encoding="utf-8")
    return read_about("about.yaml")


@pytest.mark.parametrize("year", range(2020, 2026))
def test_the_template_names_what_is_missing_and_serves_once_filled_in(cli, year):
    assert cli("submit", "--template", "new.yaml", "--rules", f"dcase{year}").status == 0
    text = Path("new.yaml").read_text()
    assert ("baseline_inference" in text) == (year == 2023)
    with pytest.raises(InputError, match=r"authors\.1\.lastname: must be filled in"):
        read_about("new.yaml")
    for key, value in {"lastname": "L", "firstname": "F", "email": "f@example.org", "institute": "I"}.items():
        text = text.replace(f"{key}:", f"{key}: {value}")
    about = read(text.replace("abbreviation:", "abbreviation: AB", 1))
    assert (about.team(), about.external_datasets, about.description) == ("L_AB", (), {})


def test_a_filled_in_template_is_never_replaced():
    write_template("new.yaml")
    write_template("new.yaml", rules="dcase2024")
    with pytest.raises(InputError, match="exists"):
        write_template("about.yaml")


def test_keys_may_be_typed_loosely():
    loose = "\ufeff" + ABOUT.replace("lastname", "Last name").replace("email", "E-mail").replace("\n", "\r\n")
    assert read(loose.replace("machine_learning_method", "Machine learning method")) == read(ABOUT)


@pytest.mark.parametrize(("lastname", "team"), [("van_der Müller Jr.", "vanderMullerJr_INST"), ("Null", "Null_INST")])
def test_any_surname_makes_a_valid_label(lastname, team):
    assert read(ABOUT.replace("Lastname", lastname)).team() == team


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Short", "Short_12345", "at most 10"),
        ("Lastname", "姓", "label: Lastname_Institute"),
        ("description:", SECOND_AUTHOR, "exactly one author"),
        ("description:", "    lastname: Second\ndescription:", "line 6: gives `lastname` twice"),
        ("A system", "Title: subtitle", "line 9: .*put quotes"),
        ("machine_learning_method", "machine_lerning_method", "did you mean"),
        ("firstname", "forename", "forename: is not a key"),
        ("0.3", "much", "training"),
        (ABOUT, "just text", "has no `authors:`"),
    ],
)
def test_a_mistake_is_named(old, new, message):
    with pytest.raises(InputError, match=f"about.yaml.*{message}"):
        read(ABOUT.replace(old, new))
