"""The HTTP server, for a model and for an export alike. `running.run` starts it."""
