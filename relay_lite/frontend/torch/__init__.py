"""The PyTorch importer, behind `relay.frontend.from_pytorch`."""
