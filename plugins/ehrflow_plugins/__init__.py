"""The built-in plugins. The registry finds them through entry points, like any others."""
