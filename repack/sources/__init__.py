"""Where wheels, manifests and facts about this machine come from."""
