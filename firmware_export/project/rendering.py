"""The templates of a project's files."""

import re
import textwrap

from firmware_export.c.unit import render_file


def render_project(template: str, prefix: str, /, **values: object) -> str:
    """Fill in one of templates/, which sees the prefix as `p` and its capitals as `P`."""
    return render_file(f"project/templates/{template}.j2", p=prefix, P=prefix.upper(), c_comment=c_comment, **values)


def c_comment(text: str) -> str:
    """A comment of the text, with a space put into whatever could end it, start another or join two lines."""
    harmless = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text.replace("\\", " "))
    return "/* " + "\n * ".join(textwrap.wrap(harmless, 114, break_long_words=False, break_on_hyphens=False)) + " */"
