"""The sentence with which a remedy points to a recipe of `optimize`."""

import re

_SENTENCE = re.compile(
    r"`dnntool optimize --recipe ([\w-]+)(?: --tolerance (0\.\d+))? -- CMD`", re.ASCII
)


def try_recipe(recipe: str, tolerance: float | None = None) -> str:
    within = f" --tolerance {tolerance}" if tolerance else ""
    return f"`dnntool optimize --recipe {recipe}{within} -- CMD` measures it on your model."


def recipe_in(remedy: str) -> tuple[str, float | None] | None:
    """Returns what `try_recipe` was given. A remedy may quote a log, so nothing else is taken."""
    found = _SENTENCE.search(remedy)
    return (found[1], float(found[2]) if found[2] else None) if found else None
