"""All that only code written for Apache TVM needs."""
