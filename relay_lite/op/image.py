"""Builders of the operators on images. This module is `relay.image`."""
