"""The file that holds an executable. docs/deploying.md describes its format."""
