"""Write api.md from the signatures and docstrings of the public API."""

import annotationlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import dispatchlab
from dispatchlab.api.studies import StudyOptions

REFERENCE_PATH = Path(__file__).with_name("api.md")

_INTRODUCTION = """# Python API

Generated from the docstrings by `docs/generate_api_reference.py`. [Result directories](results.md) describes
the attributes of results, and [policies](policies.md#the-view) the arrays of a `View`."""
_SECTION_ENTRY = re.compile(r"(?m)^    ([\w*, ]+): ")


def format_signature(function: object) -> str:
    """Return the parameters of `function` and their defaults, without annotations."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def format_docstring(member: object) -> str:
    """Return the docstring of `member` as Markdown, with each section's entries as a list."""
    text = re.sub(r"\n {8}", " ", inspect.getdoc(member) or "")
    return re.sub(r"(?m)^(\w+:)$", r"\1\n", _SECTION_ENTRY.sub(r"- `\1`: ", text))


def format_class_members(cls: type) -> Iterator[str]:
    """Yield a paragraph for the fields of `cls`, and one for each of its public methods and properties."""
    if fields := annotationlib.get_annotations(cls, format=annotationlib.Format.STRING):
        yield "Fields: " + ", ".join(f"`{name}`" for name in fields) + "."
    for name, member in vars(cls).items():
        is_method = inspect.isfunction(member) and member.__module__ == cls.__module__
        if not name.startswith("_") and (is_method or isinstance(member, property)):
            yield f"### `{name}{format_signature(member) if is_method else ''}`"
            yield format_docstring(member)


def format_reference() -> str:
    """Return the Markdown reference of the public functions and classes."""
    members = [getattr(dispatchlab, name) for name in dispatchlab.__all__]
    paragraphs = [_INTRODUCTION]
    for function in filter(inspect.isfunction, members):
        name = function.__name__
        paragraphs += f"## {name}", f"`{name}{format_signature(function)}`", format_docstring(function)
    for cls in filter(inspect.isclass, [StudyOptions, *members]):
        paragraphs += f"## {cls.__name__}", format_docstring(cls), *format_class_members(cls)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(format_reference(), encoding="utf-8")
