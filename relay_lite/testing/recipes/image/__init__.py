"""Recipes for the operators on images."""
