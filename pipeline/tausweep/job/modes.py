"""What the modes mean for the other factors. How each is played is up to its runner."""

SOLO_MODE = "no-user"
NO_USER = "none"  # the level of the user factor in that mode


def has_user(mode: str) -> bool:
    """Say whether a customer takes part in this mode's episodes."""
    return mode != SOLO_MODE
