"""Recipes for the layers of networks."""
