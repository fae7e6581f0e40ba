"""The CPU back end: loop IR to LLVM, loaded into this process and run on a native thread pool."""
