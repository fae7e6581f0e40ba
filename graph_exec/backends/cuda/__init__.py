"""PTX from LLVM, loaded and run through the CUDA driver."""
