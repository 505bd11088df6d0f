"""What a user asked for: plugins, options, study files and pipelines."""
