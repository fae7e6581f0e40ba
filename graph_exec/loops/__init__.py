"""The loop IR: the only way to a back end. It knows vectors and buffers, but no tensor operator."""
