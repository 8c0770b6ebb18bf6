"""Writes api.md from the docstrings. `make docs` runs it."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import voxelflow as vf

PAGE = Path(__file__).with_name("api.md")


def signature(function: Any) -> str:
    """Without annotations, which print differently from one Python to the next."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return str(inspect.Signature(bare))


def markdown(docstring: str) -> Iterator[str]:
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif heading in ("Args:", "Attributes:"):
            yield re.sub(r"^(\S+):", r"- `\1`:", textwrap.dedent(body), flags=re.MULTILINE)
        elif heading in ("Returns:", "Raises:", "Yields:"):
            yield f"{heading} {textwrap.dedent(body)}"
        else:
            yield paragraph


def is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("voxelflow")


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """The documented methods and properties of one of our own types."""
    for base in filter(is_ours, cls.__mro__):
        for name in vars(base):
            member = getattr(cls, name)
            function = member.fget if isinstance(member, property) else member
            if not name.startswith("_") and is_ours(function) and function.__doc__:
                yield name, member


def entry(name: str, value: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} {name}"
    is_keras = inspect.isclass(value) and hasattr(value, "get_config")
    if callable(value):
        constructor = value.__init__ if is_keras else value
        yield f"`{name}{signature(constructor) if is_ours(constructor) else '(**kwargs)'}`"
    yield from markdown(value.__doc__)
    if inspect.isclass(value) and not is_keras:
        for member_name, member in members(value):
            yield from entry(f"{name}.{member_name}", member, level + 1)


def section(prefix: str, module: ModuleType) -> Iterator[str]:
    yield f"## {prefix}"
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    for name, value in public.items():
        if callable(value):
            yield from entry(f"{prefix}.{name}", value, 3)
    for name, value in public.items():
        if inspect.ismodule(value):
            yield from section(f"{prefix}.{name}", value)


def page() -> str:
    head = ["# API reference", "Built from the docstrings by `make docs`."]
    return "\n\n".join([*head, *section("vf", vf)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
