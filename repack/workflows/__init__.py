"""The steps from a spec to packages in a channel."""
