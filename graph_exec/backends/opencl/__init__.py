"""OpenCL C, built and run through pyopencl."""
