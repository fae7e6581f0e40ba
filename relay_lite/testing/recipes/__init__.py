"""How to test each operator: how to draw a call of it, and how far a result may be from its
reference. The files are the families of `ops`, and importing this package registers them all."""

import importlib
import pkgutil

from relay_lite.testing.registry import DYNAMIC_RECIPES, RECIPES, recipe_of

__all__ = ["DYNAMIC_RECIPES", "RECIPES", "recipe_of"]

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
