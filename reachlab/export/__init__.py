"""Export a variant as a spec file, a tool list, or a patch to the tools' source files."""
