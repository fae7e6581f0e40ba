"""From the loop IR to LLVM, for the CPU and for CUDA."""
