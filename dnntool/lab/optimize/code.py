"""Puts recipes together into the text that is measured, printed and saved."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Mapping, Sequence

from dnntool.lab.optimize.recipe import Facts, Recipe

_INFERENCE = '''def optimize(model, /, *args, **kwargs):
    """Call once, with the weights loaded and the inputs of one call: optimize(model, x)."""
'''
_TRAINING = '''def optimize(model, optimizer):
    """Call once, before the training loop: model = optimize(model, optimizer)."""
'''
_REFUSE_CHANGES = """
def refuse(*_):
    raise RuntimeError("optimize() has copied the weights: call it after loading and training")

for layer in model.modules():
    layer.register_load_state_dict_post_hook(refuse)
for weight in model.parameters():
    if weight.requires_grad:
        weight.register_hook(refuse)
"""


def in_order(recipes: Sequence[Recipe]) -> list[Recipe]:
    return sorted(recipes, key=lambda each: each.stage)


def environment_of(recipes: Sequence[Recipe], facts: Facts) -> dict[str, str]:
    return {name: value for each in recipes for name, value in each.environment(facts).items()}


def exports(environment: Mapping[str, str]) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]


def compose(recipes: Sequence[Recipe], facts: Facts) -> str:
    """Returns a module that defines `optimize`, which returns the faster model."""
    recipes = in_order(recipes)
    imports = {"import torch", *(line for each in recipes for line in each.imports)}
    head = "\n".join(sorted(imports, key=lambda line: ("torch" in line, line[0] == "f", line)))
    if settings := exports(environment_of(recipes, facts)):
        head = "\n#   ".join(["# Before Python starts:", *settings]) + f"\n{head}"
    helpers = dict.fromkeys(textwrap.dedent(each.definitions(facts)).strip() for each in recipes)
    lines = [textwrap.dedent(each.lines(facts)).strip() for each in recipes]
    if any(each.copies_weights for each in recipes) and not facts.is_scripted:
        lines.append(_REFUSE_CHANGES.rstrip())
    body = textwrap.indent("\n".join([*filter(None, lines), "return model"]), "    ")
    function = (_TRAINING if facts.kind == "training" else _INFERENCE) + body
    return "\n\n\n".join([head, *filter(None, helpers), function]) + "\n"
