"""The WebAssembly executor."""
