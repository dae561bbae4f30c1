"""Shared by the probes that compute."""

import repack_probe as probe


def compare(computations, reference, tolerance=1e-3):
    """Each computation returns an array that it found, and the one that `reference` gives."""
    for name, compute in computations.items():
        with probe.step(name):
            found, expected = compute()
            error = float(abs(found - expected).max() / abs(expected).max())
            if not error < tolerance:  # Also when it is NaN.
                probe.fail(f"{name} differs from {reference}, by {error:.0%}")
    verb = "agree" if len(computations) > 1 else "agrees"
    probe.proved(f"{', '.join(computations)} {verb} with {reference}")
