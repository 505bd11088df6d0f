"""Two plugins for ehrflow. It finds them through the entry points in pyproject.toml."""
