"""Recipes for the operators on images."""

from relay_lite.testing.recipes.image import resize
