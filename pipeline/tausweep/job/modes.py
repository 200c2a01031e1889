"""Says what a mode means for the other factors. Its runner decides how it is played."""

SOLO_MODE = "no-user"
NO_USER = "none"  # the level of the user factor in that mode


def has_user(mode: str) -> bool:
    """Say whether a customer takes part in this mode's episodes."""
    return mode != SOLO_MODE
